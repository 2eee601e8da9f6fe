"""Listing and selecting devices, on a made-up machine with several drivers."""

import asyncio
import json
import os
import threading

import pytest

import crosswire as cw

MACHINE = "native,portable,plain"


@pytest.fixture(scope="module")
def site(install):
    native = """
        class Driven(NumpyBackend):
            fork_safe = False
            caps = {}
            def limit_memory(self, device, nbytes):
                self.caps[device] = nbytes

        cards = [DeviceInfo(f"card {u}", kind="gpu", uuid=u, preference=10) for u in "AB"]
        crosswire_backend = backend("native", *cards, base=Driven)
    """
    portable = """
        crosswire_backend = backend(
            "portable",
            DeviceInfo("emulator", kind="emulator"),
            DeviceInfo("processor"),
            DeviceInfo("card A", kind="gpu", uuid="A"),
            DeviceInfo("card C", kind="gpu", uuid="C"),
        )
    """
    plain = ("crosswire_backend = backend('cpu')", ["cpu"])
    lesser = """
        crosswire_backend = backend(
            "lesser",
            DeviceInfo("old card", kind="gpu", uuid="C", preference=10, unusable="is too old"),
            DeviceInfo("in the processor", kind="gpu", integrated=True, dtypes=(np.dtype("f"),)),
            DeviceInfo("no kernels", kind="gpu", drawback="it has no kernels"),
        )
    """
    old = "crosswire_backend = backend('old', DeviceInfo('P100', kind='gpu', unusable='is old'))"
    newer = """
        from crosswire.plugin import versions

        @hookimpl
        def crosswire_backend():
            versions.require("library", "3.0.0rc1", ">=2,<3")
    """
    return install(
        native=native, portable=portable, plain=plain, lesser=lesser, old=old, newer=newer
    )


def test_gpus_come_first_and_a_card_under_two_drivers_is_listed_once(site):
    listed = [device["id"] for device in site.json("devices", plugins=MACHINE)]
    assert listed == ["native:0", "native:1", "portable:3", "cpu:0", "portable:1"]


def test_an_integrated_gpu_and_one_without_kernels_come_after_the_cpu(site):
    code = """
        import numpy as np
        print(cw.devices(), cw.asarray(np.ones(3)).device, cw.device("gpu"), cw.device("lesser"))
    """
    printed = site.output(code, plugins="lesser,plain")
    assert printed == "[cpu:0, lesser:1, lesser:2] cpu:0 lesser:1 lesser:1"


def test_an_unusable_card_is_left_out_with_the_reason_and_another_driver_may_list_it(site):
    done = site.command("devices", plugins="lesser,portable,old")
    assert "portable:3" in done.stdout and "lesser:0" not in done.stdout
    assert "not listed: lesser:0 (old card) is too old" in done.stderr
    assert "plugin 'old' found no device that it can use: old:0 (P100) is old" in done.stderr
    code = """
        for name in ("lesser:0", "old"):
            try:
                cw.device(name)
            except cw.DeviceNotFoundError as error:
                print(error)
    """
    first, second = site.output(code, plugins="lesser,old").splitlines()
    assert "(old card) is too old" in first and "(P100) is old" in second


def test_a_library_of_an_unknown_version_is_named_when_the_default_passes_it_over(site):
    done = site.run("-c", "import crosswire as cw; print(cw.device())", plugins="newer,plain")
    assert done.stdout == "cpu:0\n"
    assert "but 3.0.0rc1 is installed: pip install 'library>=2,<3'" in done.stderr


def test_the_table_has_a_row_for_each_device(site):
    rows = site.command("devices", plugins="native").stdout.splitlines()
    assert [row.split()[:2] for row in rows[1:]] == [["native:0", "gpu"], ["native:1", "gpu"]]


def test_devices_are_named_by_index_backend_or_kind_and_hidden_ones_by_index(site):
    code = """
        print(*map(cw.device, [None, "gpu", "gpu:2", " Native : 1", "portable:2", "portable:0"]))
        print(cw.devices(kind="cpu"), cw.devices("gpu", "portable"), cw.devices(backend="absent"))
    """
    assert site.output(code, plugins=MACHINE).splitlines() == [
        "native:0 native:0 portable:3 native:1 portable:2 portable:0",
        "[cpu:0, portable:1] [portable:2, portable:3] []",
    ]


def test_a_mistyped_name_gives_an_error_that_lists_what_exists(site):
    code = """
        for name in ("nativ", "native:2", "native:", "native:-1", "gpu:9", "", "any"):
            try:
                print(cw.zeros(1, device=name).device)
            except cw.DeviceNotFoundError as error:
                print(error)
    """
    lines = site.output(code, plugins=MACHINE).splitlines()
    assert len(lines) == 7
    assert all("this machine has native:0, native:1, portable:3, cpu:0" in line for line in lines)


def test_a_device_is_not_a_number():
    with pytest.raises(TypeError, match="such as 'cpu:0'"):
        cw.device(0)


def test_with_no_device_the_reference_does_the_work(install):
    site = install(empty="")
    assert (
        site.output("print(cw.devices(), cw.ones(2) + 1)", plugins="empty")
        == "[reference:0] [2. 2.]"
    )


def test_settings_are_read_as_people_type_them(site):
    code = """
        print(cw.devices(), cw.device(), cw.device("gpu"))
        try:
            cw.device("native:0")
        except cw.DeviceNotFoundError as error:
            print(error)
    """
    typed = {
        "devices": " CPU , native: 1,,cpu:0, ",
        "plugins": "Crosswire_Plain, NATIVE",
        "log": "",
    }
    assert site.output(code, **typed).splitlines() == [
        "[cpu:0, native:1] cpu:0 native:1",
        "no device 'native:0': CROSSWIRE_DEVICES allows only cpu:0, native:1",
    ]


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("devices", "cpu,nativ", "no device 'nativ' in CROSSWIRE_DEVICES"),
        ("plugins", "natve", "CROSSWIRE_PLUGINS names 'natve'"),
        ("log", "loud", "CROSSWIRE_LOG is 'loud'"),
        ("cache_size", "big", "CROSSWIRE_CACHE_SIZE is 'big'"),
        ("memory", "=1G", "CROSSWIRE_MEMORY has '=1g'"),
        ("memory", "lots", "CROSSWIRE_MEMORY has 'lots'"),
        ("memory", "nativ=1G", "CROSSWIRE_MEMORY names 'nativ'"),
        ("memory", "native:7=1G", "there are native:0, native:1"),
        ("memory", "1G", "cannot limit its memory"),
    ],
)
def test_a_bad_setting_stops_the_command_with_one_line(site, name, value, words):
    done = site.command("devices", **{"plugins": MACHINE, name: value})
    assert (done.returncode, done.stdout) == (1, "")
    assert words in done.stderr
    assert done.stderr.count("\n") == 1


def test_the_most_particular_memory_cap_counts(site):
    code = "print(cw.device().runtime.caps)"
    printed = site.output(code, plugins="native", memory="native:1 = 1.5 KiB, 2mb")
    assert printed == "{native:0: 2097152, native:1: 1536}"


def test_logs_go_to_standard_error_and_leave_the_programs_logging_alone(site):
    code = """if True:
        import json, logging, structlog, crosswire as cw
        structlog.configure(processors=[mine := lambda logger, name, event: "mine"])
        cw.ones(1)
        root, processors = logging.getLogger(), structlog.get_config()["processors"]
        print(json.dumps([len(root.handlers), root.level, processors == [mine]]))
    """
    done = site.run("-c", code, plugins="plain", log="Info")
    assert json.loads(done.stdout) == [0, 30, True]
    assert 'event="plugin loaded" plugin=plain' in done.stderr
    assert site.run("-c", code, plugins="plain").stderr == ""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_after_fork_the_cpu_works_and_a_driver_refuses_clearly(site):
    code = """
        import multiprocessing

        def total(name):
            try:
                return float(cw.sum(cw.ones(3, device=name)))
            except cw.UnsupportedError as error:
                return "spawn" in str(error)

        print(total("native"), total("cpu"))
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(*pool.map(total, ["native", "cpu"]))
    """
    assert site.output(code, plugins=MACHINE).splitlines() == ["3.0 3.0", "True 3.0"]


def test_use_nests_and_is_undone_by_an_error(device):
    with pytest.raises(ZeroDivisionError), cw.use("reference"):
        assert str(cw.zeros(1).device) == "reference:0"
        raise ZeroDivisionError
    assert cw.zeros(1).device is device


def test_work_runs_where_its_data_is_whatever_is_in_use(device):
    x = cw.ones(2)
    with cw.use("reference"):
        assert (x + x).device is device


def test_each_thread_has_its_own_device_in_use(device):
    both, found = threading.Barrier(2, timeout=60), {}

    def work(name):
        with cw.use(name):
            both.wait()
            found[name] = str(cw.zeros(1).device)
            both.wait()

    other = threading.Thread(target=work, args=["reference:0"])
    other.start()
    work(str(device))
    other.join()
    assert found == {"reference:0": "reference:0", str(device): str(device)}


def test_each_task_has_its_own_device_in_use(device):
    async def work(name):
        with cw.use(name):
            await asyncio.sleep(0)
            return str(cw.zeros(1).device)

    async def both():
        return await asyncio.gather(work(device), work("reference:0"))

    assert asyncio.run(both()) == [str(device), "reference:0"]
