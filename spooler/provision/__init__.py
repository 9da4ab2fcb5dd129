"""Gets agents onto machines: over ssh, or as pilots, which are jobs of another scheduler.

`bpspool node add` packs this install (build.py), logs in (ssh.py) and unpacks it on the host
(installation.py). There host_setup.py, run from the new build, makes that build the node's agent.
A host whose Python cannot run the build gets the master's too (interpreter.py).

A node that cannot reach the master's port has an ssh link (ssh_links.py). link_master.py keeps an
ssh running, link_host.py is its command, and multiplexer.py carries the connections between them.

A source of pilots is a site's scheduler together with a user's options for it. pilot_rules.py
decides when to submit a pilot or to let one go, and daemon/pilot_source.py carries that out through
slurm.py or gridengine.py. The site then runs pilot_job.py, which starts an agent.

gridengine_site.py stands apart: it reads a Grid Engine site for `bpspool import`.

Invariants:
- A build gets its name on a host only when it is whole.
- A node's key travels on standard input or in a private file, never on a command line.
- pilot_rules.py does no I/O and reads no clock.
- A pilot is remembered until the site no longer lists it, so none is left running unseen.

Read the files in the order above. To add a site's scheduler, fill in a `SiteScheduler`
(site_scheduler.py) and list it in sites.py.
"""
