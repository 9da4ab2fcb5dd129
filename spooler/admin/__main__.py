"""`python -m spooler.admin`: the `bpspool` of this very install, whatever PATH holds."""

from spooler.admin.main import main

main()
