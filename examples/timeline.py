"""Profiles one jitted program on two devices, and draws its timeline.

python examples/timeline.py [--devices cuda,sycl] [--out timeline.svg]

The same timeline is saved beside the picture as JSON, for https://ui.perfetto.dev.
"""

import argparse
import time
from html import escape
from pathlib import Path

import numpy as np

import crosswire as cw

WIDTH, LAYERS, ROUNDS = 2048, 4, 3
SECONDS_A_ROUND = 0.03
COLOURS = {"matmul": "#2f6fd0", "tanh": "#8fc1f5", "copy": "#e8801a", "other": "#8c959f"}


def layers(x, weight):
    for _ in range(LAYERS):
        x = cw.tanh(x @ weight)
    return x


@cw.jit
def program(a, weight_a, b, weight_b):
    """Each device works on its own rows, and after each round they exchange some."""
    for _ in range(ROUNDS):
        a, b = layers(a, weight_a), layers(b, weight_b)
        rows = min(len(a), len(b))
        to_a, to_b = b[:rows].to_device(a.device), a[:rows].to_device(b.device)
        a[:rows] += to_a
        b[:rows] += to_b
    return a, b


def share_of(device):
    """Rows and a weight on a device, as many as take it about one round."""
    with cw.use(device):
        rng = cw.random.default_rng(0)
        weight = rng.standard_normal((WIDTH, WIDTH), dtype=cw.float32) / WIDTH**0.5
        rows = 4096 if device.info.kind == "gpu" else 128
        x = rng.standard_normal((rows, WIDTH), dtype=cw.float32)
        took = min(seconds(layers, x, weight) for _ in range(3))
        rows = max(round(rows * SECONDS_A_ROUND / took), 1)
        return rng.standard_normal((rows, WIDTH), dtype=cw.float32), weight


def seconds(function, *args):
    cw.synchronize()
    start = time.perf_counter()
    function(*args)
    cw.synchronize()
    return time.perf_counter() - start


def draw(events, devices):
    """An SVG with a lane for each device and link."""
    left, width, height = 215, 720, 34
    names = {str(d): d.info.name for d in devices}
    links = sorted({event.lane for event in events} - set(names))
    lanes = [str(devices[0]), *links, str(devices[1])]
    origin = events[0].start
    scale = width / max(event.start + event.seconds - origin for event in events)
    bottom = 14 + height * len(lanes)

    def text(x, y, words, style=""):
        return f'<text x="{x:.1f}" y="{y}" {style}>{escape(words)}</text>'

    def box(x, y, w, h, colour):
        return f'<rect x="{x:.1f}" y="{y}" width="{w:.1f}" height="{h}" fill="{colour}"/>'

    shapes = [box(0, 0, left + width + 20, bottom + 50, "white")]
    for i, lane in enumerate(lanes):
        y = 14 + height * i
        shapes.append(box(left, y, width, height - 8, "#f3f5f7"))
        shapes.append(text(10, y + (11 if lane in names else 17), lane, 'font-weight="bold"'))
        shapes.append(text(10, y + 25, names.get(lane, "")[:34], 'font-size="10" fill="#57606a"'))
    for event in events:
        x, y = left + (event.start - origin) * scale, 14 + height * lanes.index(event.lane)
        colour = COLOURS.get(event.name, COLOURS["other"])
        shapes.append(box(x, y, max(event.seconds * scale - 0.5, 1), height - 8, colour))
    for x in np.linspace(0, width, 7)[:-1]:
        shapes.append(text(left + x, bottom + 8, f"| {x / scale * 1e3:.0f} ms", 'fill="#57606a"'))
    for i, (name, colour) in enumerate(COLOURS.items()):
        shapes.append(box(left + 100 * i, bottom + 24, 12, 12, colour))
        shapes.append(text(left + 100 * i + 17, bottom + 34, name))
    frame = f'viewBox="0 0 {left + width + 20} {bottom + 50}" font-family="sans-serif"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {frame} font-size="12">'
    return "\n".join([head, *shapes, "</svg>\n"])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--devices", help="two, comma-separated; by default the first and the last")
    parser.add_argument("--out", type=Path, default=Path("timeline.svg"))
    args = parser.parse_args()
    listed = list(map(cw.device, args.devices.split(","))) if args.devices else cw.devices()
    if listed[0] is listed[-1]:
        parser.error(f"this needs two devices, and has only {listed[0]}")
    devices = listed[0], listed[-1]

    operands = [x for device in devices for x in share_of(device)]
    for _ in range(4):  # The first calls compile, and fill the pools.
        with cw.profile() as profile:
            took = seconds(program, *operands)
    print(profile)
    for device in devices:
        busy = sum(event.seconds for event in profile.events if event.lane == str(device))
        print(f"{device} is busy for {busy * 1e3:.0f} of {took * 1e3:.0f} ms")
    args.out.write_text(draw(profile.events, devices), encoding="utf-8")
    profile.save(args.out.with_suffix(".json"))
    print(f"wrote {args.out} and {args.out.with_suffix('.json')}")


if __name__ == "__main__":
    main()
