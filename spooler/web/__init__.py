"""The page of `bpspool web`: a read-only view of the cluster, for the user who starts it.

The server is a client like any other. It asks through `spooler.api` with that user's rights, keeps
nothing, and changes nothing. Its JSON is for the scripts in static/ alone, which poll it, and which
put users' text only into text nodes and the canvas.

    server.py     the secret, the routes and the process
    answers.py    what each route says
    lanes.py      which row of a timeline each program gets; `bpspool trace --html` shares it
    static/       page.js routes and polls; overview.js and job.js are the two screens
"""
