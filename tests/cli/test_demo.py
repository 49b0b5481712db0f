"""`acp-server demo`."""


def test_with_no_model_a_script_fixes_the_test_and_says_so(rig):
    (rig.home / "config.toml").unlink()
    done = rig.command("demo")
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(words in done.stdout for words in ("`script` provider", "FAILED", "upper middle", "The tests pass."))


def test_a_model_that_fixes_nothing_fails_the_demo(rig):
    done = rig.command("demo")
    assert done.returncode == 1
    assert "The model is lab/test." in done.stdout
    assert "The tests still fail." in done.stdout
