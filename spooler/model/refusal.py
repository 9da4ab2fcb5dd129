"""A request that the spooler turns down. Nothing has changed when one is raised."""


class Refusal(Exception):
    """Its text is one line with the cause and the cure. Dialects reword the kinds below."""


class NotPermitted(Refusal):
    pass


class NoSuchJob(Refusal):
    def __init__(self, job: int) -> None:
        super().__init__(f"there is no job {job}; `bpspool jobs --all` lists them")
        self.job = job


class Cycle(Refusal):
    def __init__(self, job: int, through: int) -> None:
        super().__init__(f"job {job} would wait for itself, through job {through}; drop that link")
        self.job = job
        self.through = through
