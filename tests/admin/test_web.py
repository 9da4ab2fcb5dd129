"""`bpspool web`, in Chromium."""

import os
import shutil
import subprocess
import time
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from selenium import webdriver
from selenium.webdriver.common.action_chains import ActionChains

from spooler.api import Client, Submission
from tests.cluster import Cluster, eventually

MARKUP = "<img src=x onerror=document.title=1>"
OFFLINE = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


class Page:
    def __init__(self, cluster, url, browser):
        self.cluster, self.url, self.browser = cluster, url, browser
        self.client = Client(cluster.home)

    def open(self, job=None):
        self.browser.get(f"{self.url}#job/{job}" if job else f"{self.url}#")

    def shows(self, selector, text):
        read = "return document.querySelector(arguments[0])?.textContent ?? ''"
        return eventually(lambda: text in self.browser.execute_script(read, selector))

    def submit(self, script, **fields):
        usual = {"directory": self.cluster.folder, "environment": self.cluster.environment}
        return self.client.submit(Submission(script=script, **usual, **fields))


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in (*OFFLINE, "--window-size=1300,900", *["--no-sandbox"] * (os.geteuid() == 0)):
        options.add_argument(flag)
    driver = webdriver.ChromeService(shutil.which("chromedriver"))
    with (
        Cluster(tmp_path_factory.mktemp("web"), nodes=1) as cluster,
        cluster.start("bpspool", "web", stdout=subprocess.PIPE) as server,
    ):
        try:
            with webdriver.Chrome(options, driver) as browser:
                yield Page(cluster, server.stdout.readline().strip(), browser)
        finally:
            server.terminate()


def test_only_the_secret_opens_it_and_nothing_can_be_changed(page):
    address = urlsplit(page.url)

    def status(method, path):
        connection = HTTPConnection(address.hostname, address.port)
        connection.request(method, path)
        return connection.getresponse().status

    assert address.hostname == "127.0.0.1"
    assert status("GET", f"{address.path}cluster") == 200
    assert status("POST", f"{address.path}cluster") == 405
    for path in ("/", "/cluster", f"{address.path[:-2]}/cluster", "/%FF/cluster"):
        assert status("GET", path) == 403


def test_a_running_job_shows_its_slot_and_its_output_as_it_grows(page):
    os.mkfifo(gate := page.cluster.folder / "gate")
    job = page.submit(f"echo '{MARKUP}'; read x < gate; echo later", name=MARKUP, stdout="grows")
    page.open()
    page.shows("tbody", f"{MARKUP}{page.client.job(job).owner}running")
    page.shows(".nodes", "1 of ")
    page.open(job)
    page.shows("h1", MARKUP)
    page.shows("#output", MARKUP)
    gate.write_text("\n")
    page.shows("#output", "later")
    page.shows("main", "succeeded")
    assert page.browser.find_elements("css selector", "main img") == []


def test_a_click_on_a_bar_tells_of_its_program(page):
    job = page.submit("exec perl -e 'select undef, undef, undef, 0.3; exit 3'")
    page.client.wait(job)
    page.open(job)
    page.shows("#counts", "1 failed")
    page.shows("#why", "status 3")
    canvas = page.browser.find_element("tag name", "canvas")
    width, first_lane = canvas.size["width"], 32 - canvas.size["height"] // 2
    for x in range(width // 2 - 5, -width // 2, -10):  # How long its start took is not known.
        clicking = ActionChains(page.browser, duration=0)
        clicking.move_to_element_with_offset(canvas, x, first_lane).click().perform()
        if "perl" in page.browser.find_element("id", "program").text:
            break
    page.shows("#program", "perl -e")
    page.shows("#program", f"{page.cluster.nodes[0]}, slot")


def test_ten_thousand_programs_are_all_counted(page):
    job = page.submit(":")
    page.client.wait(job)
    now = int(time.time() * 1e6)
    with open(page.cluster.agent_directory() / f"traces/{job}", "a") as trace:
        for n in range(10_000):
            trace.write(f"X\t{now + 9 * n}\t{n}\t1\t{job}.0.1\trule\t/bin/fit\tfit\n")
            trace.write(f"M\t{now + 9 * n + 1}\t{n}\t{n % 8}\tnode{n % 16}\n")
            trace.write(f"E\t{now + 9 * n + 8}\t{n}\t1\t{(n % 100 == 0) << 8}\t1\t1\t1\n")
    page.open(job)
    page.shows("#counts", "9,900 done0 running100 failed")


def test_a_dag_is_drawn_with_each_nodes_state(page):
    folder = page.cluster.folder
    (folder / "no.sub").write_text("executable = /bin/false\nqueue\n")
    (folder / "two.dag").write_text("JOB <b> no.sub\nJOB next no.sub\nPARENT <b> CHILD next\n")
    page.cluster.run("condor_submit_dag", "two.dag", check=True)
    page.open(min(job.id for job in page.client.jobs(ended=9) if "two.dag" in job.name))
    page.shows(".graph .failed text", "<b>")
    page.shows(".graph .futile text", "next")


def test_it_says_that_the_spooler_is_away_and_goes_on_when_it_is_back(page):
    page.open()
    page.shows("#connection", "live")
    page.cluster.kill()
    page.shows("#connection", "waiting for the spooler")
    page.cluster.up()
    page.submit(":", name="after-the-restart")
    page.shows("tbody", "after-the-restart")
