"""The signed machine code of every slice, run against a model of the runtime."""

import os
from pathlib import Path

import pytest
import unicorn
from cpu import ADDRESS_MASK, read_images
from process import PID, Instance, Process

LIBRARY = Path(os.environ["KIT"]) / "libshimyard.dylib"

FAMILY = "LUME_METAL_APPLE_FAMILY_MAX"
MEMORY = "LUME_METAL_MAX_THREADGROUP_MEMORY"
WORKING_SET = "LUME_METAL_RECOMMENDED_WORKING_SET_SIZE"
RECEIPT = "SHIMYARD_RECEIPT"

INITIALISE = "initGPUFamilySupport"
SUPPORTS = "supportsFamily:"
GET_MEMORY = "maxThreadgroupMemoryLength"
GET_WORKING_SET = "recommendedMaxWorkingSetSize"

OWN_FAMILIES = {*range(1001, 1006), 2002, 3003}
OWN_WORKING_SET = 11_453_251_584
SLOTS = 4
BANNER = b"[LumeMetalCapabilities] Enabled for %b (appleFamilyMax=%d maxThreadgroupMemory=%d)\n"


def new_process(arch, has_keys, variables=None, without=None):
    """A guest's Metal, less the class or method named. `None` unsets a variable."""
    environment = {FAMILY: "1009", MEMORY: "65536", RECEIPT: "/receipts"} | (variables or {})
    process = Process(read_images(LIBRARY)[arch], has_keys, environment)

    def initialise(device, _):
        device.families = OWN_FAMILIES

    def define(name, superclass, methods):
        process.define(name, superclass, {s: f for s, f in methods.items() if s != without})

    base = "Renamed" if without == "_MTLDevice" else "_MTLDevice"
    define(base, None, {INITIALISE: initialise, SUPPORTS: lambda d, n: int(n in d.families)})
    define(
        "Paravirtual",
        base,
        {GET_MEMORY: lambda *_: 32768, GET_WORKING_SET: lambda *_: OWN_WORKING_SET},
    )
    return process


# dyld also loads the arm64e slice into plain arm64 programs, where the keys are off.
@pytest.fixture(
    params=[("arm64", False), ("arm64e", True), ("arm64e", False), ("x86_64", False)],
    ids=["arm64", "arm64e-keys-on", "arm64e-keys-off", "x86_64"],
)
def create(request):
    return lambda *arguments, **options: new_process(*request.param, *arguments, **options)


@pytest.fixture
def start(create):
    def start(*arguments, **options):
        process = create(*arguments, **options)
        process.load()
        return process

    return start


def answers(process, device):
    """Whether it has Apple9, its threadgroup memory and its working set."""
    sizes = (process.send(device, selector) for selector in (GET_MEMORY, GET_WORKING_SET))
    return process.supports(device, 1009), *sizes


STOCK = (False, 32768, OWN_WORKING_SET)
UNLOCKED = (True, 65536, OWN_WORKING_SET)


def test_a_device_is_unlocked_and_says_so(start):
    process = start()
    assert (process.replaced, process.stderr, process.image.exports) == ([INITIALISE], b"", [])
    assert answers(process, process.device()) == UNLOCKED
    assert process.replaced == [INITIALISE, SUPPORTS, GET_MEMORY]
    assert process.stderr == BANNER % (b"llama-bench", 1009, 65536)
    assert process.opened == [b"/receipts"] * 2
    assert process.receipts() == [
        {
            "format": 1,
            "program": "llama-bench",
            "pid": PID,
            "state": state,
            "apple_family_max": 1009,
            "max_threadgroup_memory": 65536,
            "recommended_working_set_size": None,
        }
        for state in ("loaded", "active")
    ]


@pytest.mark.parametrize("highest", [1001, 1009, 1999])
def test_every_other_family_gets_the_devices_own_answer(start, highest):
    process = start({FAMILY: str(highest)})
    device = process.device()
    for family in [-1, 0, 1, *range(1000, 1012), 1999, 2000, 2002, 3003, 5001, 2**32 + 1009]:
        expected = family in OWN_FAMILIES or 1001 <= family <= highest
        assert process.supports(device, family) == expected, family


@pytest.mark.parametrize(
    ("text", "floor"),
    [("0", 0), ("040000", 40000), ("0xfFfFfFfFf", 2**36 - 1), (str(2**64 - 1), 2**64 - 1)],
)
def test_sizes_are_floors(start, text, floor):
    process = start({FAMILY: "0x3F1", MEMORY: text, WORKING_SET: text})
    expected = (True, max(32768, floor), max(OWN_WORKING_SET, floor))
    assert answers(process, process.device()) == expected
    assert process.stderr == BANNER % (b"llama-bench", 1009, floor)
    assert process.receipts()[1]["recommended_working_set_size"] == floor


def test_empty_sizes_count_as_unset(start):
    process = start({MEMORY: "", WORKING_SET: ""})
    assert answers(process, process.device()) == (True, 32768, OWN_WORKING_SET)
    assert GET_WORKING_SET not in process.replaced


MALFORMED = ["+1009", "-1009", " 1009", "1009 ", "1009\n", "1009k", "1009.0", "1_009", "3f1"]
MALFORMED += ["0x", "0x+3f1", "0x3g1", "0b1", "\u0661", str(2**64), str(2**64 + 1009), hex(2**64)]


@pytest.mark.parametrize(
    ("name", "text"),
    [(name, text) for name in (FAMILY, MEMORY, WORKING_SET) for text in MALFORMED]
    + [(FAMILY, text) for text in (None, "", "0", "1000", "2000", "5001", str(2**32 + 1009))],
)
def test_a_malformed_number_leaves_the_process_stock(start, name, text):
    process = start({name: text})
    assert answers(process, process.device()) == STOCK
    assert (process.replaced, process.stderr) == ([], b"")
    [receipt] = process.receipts()
    assert (receipt["state"], receipt["variable"]) == ("malformed", name)
    assert receipt["apple_family_max"] is None


@pytest.mark.parametrize("missing", ["_MTLDevice", INITIALISE])
def test_without_the_hook_point_nothing_is_replaced(start, missing):
    process = start(without=missing)
    assert (process.replaced, process.stderr, process.states()) == ([], b"", ["missing-hook"])


@pytest.mark.parametrize("missing", [SUPPORTS, GET_MEMORY, GET_WORKING_SET])
def test_a_missing_method_gives_no_half_profile(start, missing):
    process = start({WORKING_SET: "1"}, without=missing)
    assert process.device().families == OWN_FAMILIES
    assert (process.replaced, process.stderr) == ([INITIALISE], b"")
    assert process.states() == ["loaded", "missing-method"]


def test_a_method_that_is_not_configured_may_be_missing(start):
    process = start(without=GET_WORKING_SET)
    assert process.supports(process.device(), 1009)


@pytest.mark.parametrize("order", [("Paravirtual", "Child"), ("Child", "Paravirtual")])
def test_an_override_can_call_super(start, order):
    process = start()

    def above(selector):
        return lambda device, argument: process.send(device, selector, argument, "Paravirtual")

    overrides = {
        INITIALISE: above(INITIALISE),
        SUPPORTS: lambda device, family: family == 9001 or above(SUPPORTS)(device, family),
        GET_MEMORY: lambda device, _: above(GET_MEMORY)(device, 0) + 1,
    }
    process.define("Child", "Paravirtual", overrides)
    devices = {name: process.device(name) for name in order}
    assert answers(process, devices["Paravirtual"]) == UNLOCKED
    assert answers(process, devices["Child"]) == (True, 65537, OWN_WORKING_SET)
    assert [process.supports(devices["Child"], n) for n in (9001, 3003, 5001)] == [1, 1, 0]
    assert not process.supports(devices["Paravirtual"], 9001)


def test_an_inherited_method_is_hooked_once(start):
    process = start()
    for index in range(2 * SLOTS):
        process.define(f"Heir{index}", "Paravirtual", {})
        assert answers(process, process.device(f"Heir{index}")) == UNLOCKED
    assert process.replaced == [INITIALISE, SUPPORTS, GET_MEMORY]
    assert process.stderr.count(b"\n") == 1


def test_a_class_beyond_the_table_stays_wholly_stock(start):
    process = start({WORKING_SET: "1"})
    devices = []
    for index in range(SLOTS + 1):
        own = {
            SUPPORTS: lambda _, family, index=index: family == 9000 + index,
            GET_MEMORY: lambda *_, index=index: 70000 + index,
            GET_WORKING_SET: lambda *_, index=index: 100 + index,
        }
        process.define(f"Device{index}", "Paravirtual", own)
        devices.append(process.device(f"Device{index}"))
    assert process.states() == ["loaded", *["active"] * SLOTS, "missing-method"]
    assert len(process.replaced) == 1 + 3 * SLOTS
    for index, device in enumerate(devices):
        assert answers(process, device) == (index < SLOTS, 70000 + index, 100 + index)
        assert process.supports(device, 9000 + index)
    process.device("Device0")
    assert process.states()[-1] == "active"


def test_one_full_table_keeps_the_others_from_changing(start):
    process = start()
    for index in range(SLOTS):
        process.define(f"Device{index}", "Paravirtual", {GET_MEMORY: lambda *_: 1})
        process.device(f"Device{index}")
    process.define("Late", "Paravirtual", {SUPPORTS: lambda *_: 0, GET_MEMORY: lambda *_: 1})
    assert answers(process, process.device("Late")) == (False, 1, OWN_WORKING_SET)
    assert process.states()[-1] == "missing-method"


def test_a_replacement_works_from_the_moment_that_it_is_visible(create):
    process = create({WORKING_SET: "1"})
    early = Instance(process.classes["Paravirtual"])
    early.families = OWN_FAMILIES
    seen = {}

    def ask(method):
        seen[method.selector] = process.send(early, method.selector, 3003)

    process.load()
    process.on_replace = ask
    process.device()
    assert seen == {SUPPORTS: 1, GET_MEMORY: 65536, GET_WORKING_SET: OWN_WORKING_SET}

    process = create()
    process.on_replace = lambda method: method.selector == INITIALISE and process.device()
    process.load()
    assert sorted(process.states()) == ["active", "loaded"]


@pytest.mark.parametrize(
    "name",
    [
        None,
        b"",
        b'a "b" \\c %s',
        "é😀\u2028".encode(),
        b"\xff\xc3(\xed\xa0\x80\xf0\x9f",
        bytes(range(1, 256)),
        b"\x01" * 255,
        b"\xff" * 255,
        "é".encode() * 2000,
    ],
    ids=lambda name: repr(name)[:20],
)
def test_a_receipt_is_json_for_any_program_name(create, name):
    process = create({MEMORY: str(2**64 - 1), WORKING_SET: str(2**64 - 1)})
    process.program = name
    process.load()
    process.device()
    kept = (name or b"")[:255]
    assert [r["program"] for r in process.receipts()] == [kept.decode(errors="replace")] * 2
    assert process.stderr == BANNER % (kept, 1009, 2**64 - 1)


@pytest.mark.parametrize("ability", ["can_open", "can_write"])
def test_a_receipt_that_cannot_be_written_changes_nothing_else(create, ability):
    process = create()
    setattr(process, ability, False)
    process.load()
    assert answers(process, process.device()) == UNLOCKED
    assert (len(process.opened), process.receipts()) == (2, [])


@pytest.mark.parametrize(
    ("path", "is_used"),
    [(None, False), ("", False), ("p" * 1023, True), ("p" * 1024, False), ("p" * 5000, False)],
    ids=["unset", "empty", "longest", "too-long", "far-too-long"],
)
def test_a_receipts_path_is_used_whole_or_not_at_all(start, path, is_used):
    process = start({RECEIPT: path})
    assert answers(process, process.device()) == UNLOCKED
    assert process.opened == ([path.encode()] * 2 if is_used else [])


@pytest.mark.parametrize(("value", "has_banner"), [("1", False), ("0", True), ("", True)])
def test_quiet_silences_only_the_banner(start, value, has_banner):
    process = start({"SHIMYARD_QUIET": value})
    process.device()
    assert (bool(process.stderr), process.states()) == (has_banner, ["loaded", "active"])


def test_pointer_authentication_is_really_enforced():
    process = new_process("arm64e", has_keys=True)
    method = process.classes["_MTLDevice"].methods[INITIALISE]
    assert method.implementation > ADDRESS_MASK
    method.implementation &= ADDRESS_MASK
    process.load()
    with pytest.raises(unicorn.UcError):
        process.device()
