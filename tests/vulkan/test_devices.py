"""What the plugin makes of each driver's answers. The GPUs are made up, as changes to lavapipe."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import crosswire as cw

FLOAT64 = "shaderFloat64", "shaderSignedZeroInfNanPreserveFloat64"
DENORMALS = {f"shaderDenormPreserveFloat{bits}": 1 for bits in (16, 32, 64)}
GPU = {"deviceType": 2, "maxComputeWorkgroupSubgroups": 1024}
NVIDIA = GPU | {"vendorID": 0x10DE, "minSubgroupSize": 32, "maxSubgroupSize": 32}
RDNA = GPU | DENORMALS | {"vendorID": 0x1002, "minSubgroupSize": 32, "maxSubgroupSize": 64}
GCN = RDNA | {"minSubgroupSize": 64}
INTEL = GPU | {"vendorID": 0x8086, "minSubgroupSize": 8, "maxSubgroupSize": 32}
APPLE = {"deviceType": 1, "vendorID": 0x106B, "extensions": {"VK_KHR_portability_subset"}}
APPLE |= {"subgroupSize": 32, "minSubgroupSize": 4, "maxSubgroupSize": 32}
APPLE |= dict.fromkeys([*FLOAT64, "requiredSubgroupSizeStages"], 0)
ADRENO = {"deviceType": 1, "vendorID": 0x5143, "minSubgroupSize": 128, "maxSubgroupSize": 128}


@pytest.fixture
def described(vulkan):
    from crosswire_vulkan import devices

    return lambda facts: devices.describe(vulkan.runtime.native(vulkan).facts | facts)


@pytest.fixture(autouse=True)
def _on_lavapipe(vulkan):
    if vulkan.info.kind != "emulator":
        pytest.skip("the made-up devices start from lavapipe's answers")


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        (NVIDIA | {"shaderSMCount": 132}, {"sub_group_size": 32, "compute_units": 132}),
        (NVIDIA, {"vendor": "NVIDIA", "kind": "gpu", "work_group_size": 1024, "subnormals": False}),
        (RDNA | {"activeComputeUnitCount": 96}, {"sub_group_size": 32, "compute_units": 96}),
        (GCN, {"sub_group_size": 64, "subnormals": True}),
        (INTEL | {"maxComputeWorkgroupSubgroups": 56}, {"work_group_size": 56 * 16}),
        (INTEL | {"requiredSubgroupSizeStages": 0}, {"sub_group_size": 1}),
        (APPLE, {"sub_group_size": 32, "work_group_size": 256, "integrated": True}),
        (ADRENO, {"sub_group_size": 128, "vendor": "Qualcomm"}),
        ({"minSubgroupSize": 2, "maxSubgroupSize": 2}, {"sub_group_size": 1}),
        ({"memoryTypes": [(6, 64 << 30), (1, 8 << 30), (7, 256 << 20)]}, {"memory": 8 << 30}),
    ],
)
def test_limits_come_from_the_driver(described, facts, expected):
    info = described(facts)
    assert not info.unusable and {name: getattr(info, name) for name in expected} == expected


GIB, WINDOW = 1 << 30, 246 << 20


@pytest.mark.parametrize(
    ("wish", "types", "arrays", "staging"),
    [
        ("ON_A_CARD", [(0, 64 * GIB), (1, 8 * GIB), (6, 64 * GIB), (14, 64 * GIB)], 1, 3),
        ("ON_A_CARD", [(7, WINDOW), (1, 8 * GIB), (14, 4 * GIB), (0xC1, 8 * GIB)], 1, 2),
        ("ON_A_CARD", [(7, 8 * GIB), (1, 8 * GIB), (14, 4 * GIB)], 1, 2),
        ("SHARED", [(1, 8 * GIB), (6, 4 * GIB), (7, 8 * GIB), (14, 4 * GIB)], 2, 3),
        ("SHARED", [(1, 8 * GIB), (11, 8 * GIB), (7, 8 * GIB)], 2, 2),
        ("SHARED", [(1, 8 * GIB), (7, 8 * GIB), (15, 8 * GIB), (17, 8 * GIB)], 2, 2),
    ],
)
def test_arrays_and_staging_each_get_the_memory_that_suits_them(wish, types, arrays, staging):
    from crosswire_vulkan import memory

    assert getattr(memory, wish).best(types, -1) == arrays
    assert memory.STAGING.best(types, -1) == staging
    assert memory.Wish(memory.LOCAL).best(types, 1 << arrays) == arrays


@pytest.mark.parametrize("feature", FLOAT64)
def test_float64_counts_only_if_it_keeps_nan_and_infinities(described, feature):
    assert set(described({}).dtypes) - set(described({feature: 0}).dtypes) == {
        cw.float64,
        cw.complex128,
    }


def test_a_mode_that_widths_must_share_is_set_only_if_all_have_it(described):
    partly = DENORMALS | {"shaderDenormPreserveFloat16": 0}
    kept = [described(partly | {"denormBehaviorIndependence": k}).subnormals for k in range(3)]
    assert kept == [False, True, False]


@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        ({"apiVersion": 1 << 22 | 2 << 12}, "has Vulkan 1.2, and kernels need 1.3"),
        ({"shaderInt64": 0}, "lacks Vulkan's shaderInt64"),
        ({"driverVersion": 1}, "lavapipe before 26.2"),
        ({"queueFamily": None}, "no queue"),
        ({"maxComputeSharedMemorySize": 8192}, "8192 bytes of local_memory"),
    ],
)
def test_a_device_that_cannot_run_the_kernels_says_why(described, facts, reason):
    assert reason in described(facts).unusable


def test_a_software_device_is_hidden_and_can_be_named(vulkan):
    assert cw.asarray([1], device="vulkan:0").device is vulkan
    assert "CROSSWIRE_DEVICES" in os.environ or vulkan not in cw.devices()


def test_doctor_names_the_remedy_for_a_missing_driver(tmp_path):
    drivers = dict.fromkeys(["VK_DRIVER_FILES", "VK_ICD_FILENAMES"], str(tmp_path / "none.json"))
    env = os.environ | drivers | {"CROSSWIRE_PLUGINS": "vulkan", "CROSSWIRE_DEVICES": ""}
    command = [sys.executable, "-m", "crosswire", "doctor"]
    printed = subprocess.run(command, env=env, capture_output=True, text=True).stdout
    assert re.search("vulkan .* unavailable", printed) and "mesa-vulkan-drivers" in printed


def test_a_missing_loader_comes_with_its_remedy(python):
    script = """
        import ctypes

        class Without(ctypes.CDLL):
            def __init__(self, name, *args, **options):
                super().__init__(name and name.replace("vulkan", "absent"), *args, **options)

        ctypes.CDLL = Without
        print(*[f"{p.status}: {p.reason}" for p in cw.plugins() if p.name == "vulkan"])
    """
    (line,) = python(script, CROSSWIRE_DEVICES="", CROSSWIRE_PLUGINS="vulkan")
    assert re.match("unavailable: .*Vulkan's loader, .*, is missing: .*install", line)


def test_the_structures_are_laid_out_as_in_vulkans_header():
    from crosswire_vulkan import api

    header = Path(os.environ.get("VULKAN_SDK", "/usr"), "include/vulkan/vulkan_core.h")
    if not (header.exists() and shutil.which("cc")):
        pytest.skip("needs a C compiler and Vulkan's header")
    text, claims = header.read_text(), []
    constants = re.findall(r"VK_STRUCTURE_TYPE_(\w+) = (\d+)", text)
    kinds = {name.replace("_", ""): int(number) for name, number in constants}
    known = [name for name in api.LAYOUTS if f"struct Vk{name} {{" in text]
    # Only extensions may be newer than the header.
    assert all(name.endswith("KHR") for name in api.LAYOUTS.keys() - known)
    for name in known:
        assert api.LAYOUTS[name][0] == kinds.get(name.upper())
        own = api.layout(name)
        claims.append(f"sizeof(Vk{name}) == {len(bytes(own()))}")
        for member in {member for member, _ in own._fields_} - {"_"}:
            field = getattr(own, member)
            claims.append(f"offsetof(Vk{name}, {member}) == {field.offset}")
            claims.append(f"sizeof(((Vk{name}*)0)->{member}) == {field.size}")
    code = "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims)
    command = ["cc", "-fsyntax-only", "-I", header.parents[1], "-include", header, "-xc", "-"]
    done = subprocess.run(command, input=code, capture_output=True, text=True)
    assert not done.returncode, done.stderr
