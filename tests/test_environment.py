"""A new process in the surroundings that users have."""

import os
import subprocess
import sys

import pytest

import crosswire as cw

PROGRAM = """
import crosswire as cw
for device in cw.devices():
    print(device, int(cw.sum(cw.ones((512, 512), dtype=cw.float32, device=device))))
"""


def devices_that_work(**settings):
    kept = {k: v for k, v in os.environ.items() if k not in ("CROSSWIRE_CACHE", "XDG_CACHE_HOME")}
    environment = (kept if "HOME" in settings else dict(os.environ)) | settings
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    results = dict(line.split() for line in done.stdout.splitlines())
    assert set(results.values()) == {str(512 * 512)}
    return list(results)


@pytest.mark.parametrize(
    ("backend", "variable", "value"),
    [("cuda", "CUDA_VISIBLE_DEVICES", ""), ("sycl", "ONEAPI_DEVICE_SELECTOR", "*:fpga")],
)
def test_a_vendors_own_setting_hides_its_devices_alone(backend, variable, value):
    others = [str(d) for d in cw.devices() if d.backend != backend]
    if not cw.devices(backend=backend) or not others:
        pytest.skip(f"needs {backend} and another backend")
    assert devices_that_work(**{variable: value, "CROSSWIRE_DEVICES": ""}) == others


@pytest.mark.parametrize("writable", [True, False])
def test_a_home_folder_with_spaces_and_accents_works(tmp_path, writable):
    home = tmp_path / "dossier d'été"
    home.mkdir()
    if not writable:
        (home / ".cache").touch()  # A file in the folder's place stops even the superuser.
    assert devices_that_work(HOME=str(home)) == [str(d) for d in cw.devices()]
    compiles = cw.devices()[0].backend != "reference"
    assert any(home.glob(".cache/crosswire/*")) == (writable and compiles)
