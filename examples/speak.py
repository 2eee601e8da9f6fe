"""Speaks a sentence into a WAV file, with one of Piper's voices. It downloads 60 MB.

pip install ./apps/onnx huggingface_hub
python examples/speak.py [DEVICE] [FILE] [PHONEMES]

The voice takes phonemes, which `espeak-ng -q --ipa -v en-us "Any sentence"` prints.
"""

import json
import sys
import wave
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from crosswire_onnx import InferenceSession

REPOSITORY, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SENTENCE = "ðɪs vˈɔɪs ɹˈʌnz ˌɔn ˈɛni pɹˈɑːsɛsɚ."  # noqa: RUF001 - "This voice runs on any processor."


def main(device: str | None = None, file: str = "speech.wav", phonemes: str = SENTENCE) -> None:
    session = InferenceSession(hf_hub_download(REPOSITORY, VOICE), device)
    voice = json.loads(Path(hf_hub_download(REPOSITORY, f"{VOICE}.json")).read_bytes())
    # The voice was trained with a mark at each end, and a pause after each phoneme.
    symbols = "_".join(f"^{' '.join(phonemes.split())}$")
    ids = [number for symbol in symbols for number in voice["phoneme_id_map"].get(symbol, ())]
    scales = [voice["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]
    (sound,) = session.run(None, {"input": [ids], "input_lengths": [len(ids)], "scales": scales})
    rate = voice["audio"]["sample_rate"]
    with wave.open(file, "wb") as out:
        out.setparams((1, 2, rate, 0, "NONE", ""))
        out.writeframes((np.clip(sound, -1, 1) * 32767).astype(np.int16).tobytes())
    print(f"{sound.size / rate:.1f} s of speech in {file}, made on {session.devices[0]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
