"""Plugins that misbehave, installed beside one that works."""

import json
from importlib.metadata import version

import pytest

WORKS = "print(cw.sum(cw.ones(3, device='good')))"
IN_A_HOOK = """
@hookimpl
def crosswire_reduce(call):
    {}
"""
PLUGINS = {
    "good": "crosswire_backend = backend('good')",
    "future": ("print('imported')", None, "crosswire>=99"),
    "raises": "raise RuntimeError('no licence')",
    "exits": "sys.exit(3)",
    "needy": "import a_library_that_is_absent",
    "typo": "@hookimpl\ndef crosswire_reduse(call): ...",
    "misnamed": "crosswire_backend = backend('other')",
    "oddkind": "crosswire_backend = backend('oddkind', DeviceInfo('x', kind='fpga'))",
    "eager": "import crosswire as cw\ncw.device('eager')",
    "nodriver": "@hookimpl\ndef crosswire_backend(): raise OSError('install the driver')",
    "quits": "@hookimpl\ndef crosswire_backend(): sys.exit('bye')",
    "copycat": ("crosswire_backend = backend('good', DeviceInfo('copy'))", ["good"]),
    "halfway": ("crosswire_backend = backend('half_a')", ["half_a", "half_b"]),
    "everywhere": ("raise RuntimeError('on any backend')", ["any"]),
}


@pytest.fixture(scope="module")
def site(install):
    return install(
        **PLUGINS,
        slow="time.sleep(200)",
        hookraises=(IN_A_HOOK.format("raise KeyError('oops')"), ["good"]),
        hookexits=(IN_A_HOOK.format("sys.exit(0)"), ["good"]),
        hookjunk=(IN_A_HOOK.format("return 42"), ["good"]),
        **{
            name: (IN_A_HOOK.format(f"return Kernel(print, priority={priority})"), ["good"])
            for name, priority in {"tie_a": 0, "tie_b": 0, "keen": 5}.items()
        },
    )


@pytest.fixture(scope="module")
def seen(site):
    """What one process says of all the bad plugins at once."""
    code = """
        import json
        found = {p.name: [p.status, p.reason] for p in cw.plugins()}
        found["devices"] = [str(d) for d in cw.devices()]
        found["sum"] = float(cw.sum(cw.ones(3)))
        print(json.dumps(found))
    """

    return json.loads(site.output(code, plugins=",".join(PLUGINS)))


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        (
            "future",
            "incompatible",
            f"needs crosswire>=99, but this is crosswire {version('crosswire')}",
        ),
        ("raises", "broken", "RuntimeError: no licence"),
        ("exits", "broken", "SystemExit: 3"),
        ("needy", "broken", "a_library_that_is_absent"),
        ("typo", "broken", "crosswire_reduse"),
        ("misnamed", "broken", "a backend named 'other'"),
        ("eager", "broken", "while the 'eager' backend was starting"),
        ("everywhere", "broken", "on any backend"),
        ("oddkind", "unavailable", "not 'fpga'"),
        ("nodriver", "unavailable", "install the driver"),
        ("quits", "unavailable", "SystemExit: bye"),
        ("copycat", "shadowed", "which 'good' has"),
    ],
)
def test_a_bad_plugin_is_listed_with_its_name_and_its_reason(seen, name, status, words):
    assert seen[name][0] == status
    assert f"plugin {name!r}" in seen[name][1]
    assert words in seen[name][1]


def test_the_other_plugins_work_and_so_does_a_failed_plugins_other_backend(seen):
    assert seen["good"] == ["ready", ""]
    assert seen["devices"] == ["good:0", "half_a:0"]
    assert seen["sum"] == 3


def test_work_on_the_default_device_warns_once_that_a_plugin_is_broken(site):
    code = "import crosswire as cw; print(cw.ones(1).device, cw.zeros(1).device)"
    done = site.run("-W", "always", "-c", code, plugins="good,raises,nodriver")
    assert done.stdout == "good:0 good:0\n"
    assert done.stderr.count("PluginWarning: new arrays go to good:0, and plugin 'raises'") == 1
    assert "nodriver" not in done.stderr


def test_a_plugin_for_another_version_is_never_imported(site):
    code = "cw.plugins(); print('crosswire_future' in sys.modules)"
    assert site.output(code, plugins="future") == "False"


def test_asking_for_a_failed_plugins_device_gives_its_reason(site):
    done = site.command("check --device nodriver", plugins="good,nodriver")
    assert done.returncode == 1
    assert "install the driver; this machine has good:0" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_slow_plugin_and_the_vendors_cost_nothing_to_a_program_that_names_another_device(site):
    code = """
        cw.ones(3, device="good") + 1
        print({"crosswire_slow", "cupy", "dpctl", "llvmlite", "structlog"} & set(sys.modules))
    """
    assert site.output(code) == "set()"
    assert site.output(code.replace(', device="good"', ""), devices="good") == "set()"


def test_the_plugin_that_is_named_like_a_backend_has_it_unless_the_user_orders_them(site):
    code = "print(cw.device('good').info.name)"
    assert site.output(code) == "good"
    assert site.output(code, plugins="copycat,good") == "copy"


def test_hooks_that_fail_are_named_in_warnings_and_the_call_goes_on(site):
    code = f"import crosswire as cw; {WORKS}"
    done = site.run("-c", code, plugins="good,hookraises,hookexits,hookjunk")
    assert done.stdout == "3.0\n"
    for name, words in {"hookraises": "oops", "hookexits": "SystemExit", "hookjunk": "42"}.items():
        assert any(name in line and words in line for line in done.stderr.splitlines())


@pytest.mark.parametrize(
    ("order", "winner"),
    [("tie_a,tie_b", "tie_a"), ("tie_b,tie_a", "tie_b"), ("tie_a,keen", "keen")],
)
def test_the_highest_priority_wins_and_then_the_users_order(site, order, winner):
    code = "print(cw.explain(cw.sum, cw.ones(3)).routes[0].plugin)"
    assert site.output(code, plugins=f"good,{order}") == winner.replace("_", "-")


def test_another_packages_malformed_metadata_hides_no_plugin(site):
    stranger = site.folder / "stranger-1.0.dist-info"
    stranger.mkdir()
    (stranger / "METADATA").write_text("Name: stranger\nVersion: 1.0\n")
    (stranger / "entry_points.txt").write_text("[console_scripts]\nno equals sign\n")
    assert site.output(WORKS, plugins="good") == "3.0"


def test_threads_that_all_make_their_first_call_at_once_load_and_ask_once(install):
    counting = """
        events = []
        makers = [backend("counting")]

        @hookimpl
        def crosswire_backend():
            events.append("started")
            time.sleep(0.05)
            return makers[0]()

        @hookimpl
        def crosswire_reduce(call):
            events.append("asked")
            time.sleep(0.05)
    """
    code = """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(8) as pool:
            print(*pool.map(lambda n: int(cw.sum(cw.full(3, n))), range(8)))
        print(*sys.modules["crosswire_counting"].events)
    """
    printed = install(counting=counting).output(code, plugins="counting")
    assert printed.splitlines() == ["0 3 6 9 12 15 18 21", "started asked"]
