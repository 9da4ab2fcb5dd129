"""A soft limit warns a job, so that it can save its work."""


def test_a_script_gets_xcpu_when_its_moved_program_passes_s_vmem(cluster, tmp_path):
    script = """trap 'exit 3' XCPU
        perl -e 'vec($x, 80e6, 8) = 1; $x =~ tr/\\0/a/; sleep 100' & wait"""
    options = ("-sync", "y", "-j", "y", "-o", "/dev/null", "-l", "s_vmem=50M,h_vmem=1G")
    assert cluster.run("qsub", *options, input=script, cwd=tmp_path).returncode == 3
