"""Folders of WAV files, and the log-mel front end that lies in the graphs."""

import struct
import wave

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import edgemapo
from edgemapo.aggregator.brokers.embedded import embedded_broker, free_port
from edgemapo.core.errors import UserError
from edgemapo.core.notices import collecting
from edgemapo.core.rows import Rows, Sound
from edgemapo.edge_client.data.media.sounds import read_sound
from edgemapo.edge_client.data.source import read_table, summary
from edgemapo.export.log_mel import FrontEnd
from edgemapo.export.sample.rows import describe
from edgemapo.flashing.data.selection import select_data

PCM_GUID_END = bytes.fromhex("000000001000800000aa00389b71")


def tone(hz, rate_hz, seconds=0.5):
    """It has a peak in its very middle."""
    count = round(seconds * rate_hz)
    return 0.5 * np.cos(2 * np.pi * hz * (np.arange(count) - count // 2) / rate_hz)


def save(path, samples, rate_hz, kind="i2", *, extensible=False, size=None):
    """`samples` is (frames,) or (frames, channels). A chunk of odd length lies before them."""
    samples, width, coding = samples.reshape(len(samples), -1), int(kind[1]), 3 if kind[0] == "f" else 1
    if coding == 3:
        raw = samples.astype(kind).tobytes()
    else:
        whole = np.rint(samples * 2 ** (8 * width - 1)).astype("<i8") + (128 if width == 1 else 0)
        raw = whole.reshape(-1, 1).view(np.uint8)[:, :width].tobytes()
    frame = width * samples.shape[1]
    form = struct.pack(
        "<HHIIHH", 0xFFFE if extensible else coding, samples.shape[1], rate_hz, rate_hz * frame, frame, 8 * width
    )
    form += struct.pack("<HHIH", 22, 8 * width, 0, coding) + PCM_GUID_END if extensible else b""
    body = b"WAVEfmt " + struct.pack("<I", len(form)) + form + b"LIST\3\0\0\0abc\0"
    body += b"data" + struct.pack("<I", len(raw) if size is None else size) + raw
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Hums, whistles and hisses of many rates, lengths and levels."""
    folder, random = tmp_path_factory.mktemp("sounds"), np.random.default_rng(0)
    for number in range(120):
        name, rate_hz = ("hum", "whistle", "hiss")[number % 3], int(random.choice([16000, 22050, 44100]))
        samples = tone(random.uniform(*{"hum": (150, 400)}.get(name, (1500, 3000))), rate_hz, random.uniform(0.2, 0.4))
        noise = random.normal(0, 0.1, len(samples))
        samples = (noise if name == "hiss" else samples + noise / 10) * random.uniform(0.1, 1)
        save(folder / name / f"{number}.{'WAV' if number % 5 else 'wav'}", samples, rate_hz)
    return folder


def small_cnn():
    layers = [nn.Conv2d(1, 8, 3, stride=2), nn.ReLU(), nn.AvgPool2d((4, 12)), nn.Flatten(), nn.Linear(56, 3)]
    return nn.Sequential(*layers)


@pytest.mark.parametrize("extensible", [False, True])
@pytest.mark.parametrize("kind", ["u1", "i2", "i3", "i4", "f4", "f8"])
def test_each_sample_format_gives_the_mean_of_its_channels(tmp_path, kind, extensible):
    left, right = tone(440, 8000), tone(1000, 8000)
    path = save(tmp_path / "a.wav", np.stack([left, right], axis=1), 8000, kind, extensible=extensible)
    np.testing.assert_allclose(read_sound(path), (left + right) / 2, atol=max(1e-7, 2.0 ** -(8 * int(kind[1]) - 1)))


def test_a_file_from_pythons_own_writer_is_read(tmp_path):
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(struct.pack("<3h", -32768, 0, 16384))
    assert read_sound(tmp_path / "a.wav", (5,)).tolist() == [0, -1, 0, 0.5, 0]
    assert read_sound(tmp_path / "a.wav", (1,)).tolist() == [0]


@pytest.mark.parametrize("size", [0, 0xFFFFFFFF])
def test_a_recording_that_was_never_closed_is_read(tmp_path, size):
    assert len(read_sound(save(tmp_path / "a.wav", tone(440, 8000), 8000, size=size))) == 4000


@pytest.mark.parametrize("rate_hz", [8000, 11025, 44100, 44101, 96000])
def test_resampling_keeps_a_tone_and_folds_nothing_back(tmp_path, rate_hz):
    samples = tone(1000, rate_hz, 1) + (tone(8300, rate_hz, 1) if rate_hz > 20000 else 0)
    found = read_sound(save(tmp_path / "a.wav", samples, rate_hz, "f4"), (8000,), rate_hz=16000)
    amplitudes = abs(np.fft.rfft(found)) / 4000
    assert amplitudes[500] == pytest.approx(0.5, abs=1e-3) and np.delete(amplitudes, 500).max() < 1e-4


def test_the_front_end_is_torchaudios_mel_spectrogram():
    from torchaudio.transforms import MelSpectrogram

    waves = torch.randn(2, 4000, generator=torch.Generator().manual_seed(0))
    expected = MelSpectrogram(16000, n_fft=400, hop_length=160, n_mels=32, center=False)(waves).log()
    torch.testing.assert_close(FrontEnd(Sound(16000, mels=32)).log_mel(waves), expected, atol=1e-3, rtol=0)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(40, 3, batch_first=True)

    def forward(self, x):
        return self.gru(x)[0][:, -1]


def pooled(*layers):
    return nn.Sequential(*layers, nn.Flatten(2), nn.AdaptiveAvgPool1d(1), nn.Flatten())


def with_own_front_end():
    from torchaudio.transforms import MelSpectrogram

    return pooled(MelSpectrogram(8000, n_mels=16), nn.Conv1d(16, 3, 3))


@pytest.mark.parametrize(
    ("build", "form"),
    [
        (small_cnn, (16000, 64, 1, False)),
        (lambda: pooled(nn.Conv2d(3, 3, 3)), (16000, 64, 3, False)),
        (lambda: pooled(nn.Conv1d(80, 3, 3)), (16000, 80, 0, False)),
        (Recurrent, (16000, 40, 0, True)),
        (lambda: pooled(nn.Conv1d(1, 3, 3)), (16000, 0, 1, False)),
        (with_own_front_end, (8000, 0, 0, False)),
    ],
)
def test_the_module_gets_the_form_that_it_takes(folder, build, form):
    rows, data = describe(build(), folder, None, sample_rate_hz=16000 if form[0] == 16000 else None)
    assert (rows.sound.rate_hz, rows.sound.mels, rows.sound.channels, rows.sound.time_first) == form
    assert rows.shape[0] / form[0] == pytest.approx(0.38, abs=0.02) and rows.classes == ("hiss", "hum", "whistle")
    if rows.sound.mels:
        values = FrontEnd(rows.sound)(torch.from_numpy(data.x[data.train]))
        assert abs(values.mean()) < 0.01 and values.std() == pytest.approx(1, abs=0.01)


def test_what_cannot_be_read_costs_only_itself(tmp_path, caplog):
    for name in "ab":
        whole = save(tmp_path / "hum" / f"{name}.wav", tone(200, 8000), 8000).read_bytes()
    faulty = {"empty.wav": b"", "cut.wav": whole[:30], "adpcm.wav": whole[:20] + b"\2" + whole[21:], "c.mp3": b"ID3"}
    for name, content in faulty.items():
        (tmp_path / "hum" / name).write_bytes(content)
    with collecting() as notices:
        table = read_table(tmp_path, Rows((100,), sound=Sound(8000)))
    assert [(each.kind, each.numbers) for each in notices] == [("files skipped", (1,)), ("sounds damaged", (3,))]
    assert len(table.x) == 2 and "Convert it to WAV" in caplog.text
    before = table.x.identity(0)
    save(tmp_path / "hum/a.wav", np.full(200, np.nan), 8000, "f4")
    assert table.x.identity(0) != before
    np.testing.assert_array_equal(*table.x[np.arange(2)])  # the other stands in


def test_mistakes_are_named(folder):
    with pytest.raises(UserError, match=r"holds sounds, and the model takes rows of \(12,\)"):
        read_table(folder, Rows((12,)))
    with pytest.raises(UserError, match="is one sound"):
        read_table(folder / "hum/0.wav")
    with pytest.raises(UserError, match=r"as log-mel spectrograms of shape \(1, 64, frames\)"):
        describe(nn.Linear(7, 3), folder, None)
    with pytest.raises(UserError, match=r"Give --clip-s, from 0\.025 to 65"):
        describe(small_cnn(), folder, None, clip_s=3600, sample_rate_hz=16000)


def test_a_kit_and_the_doctor_see_every_sound(folder, tmp_path):
    assert len(select_data(folder, name="ann", others=[], scratch=tmp_path).files) == 120
    assert summary(folder).startswith("120 rows")


@pytest.mark.slow
def test_a_client_learns_and_the_finished_files_agree_with_it(folder, processes, tmp_path):
    torch.manual_seed(0)
    bundle = edgemapo.export_model(small_cnn(), tmp_path / "m.bundle", data=folder)
    with embedded_broker(free_port()) as address:
        client = processes.client(address, "ann", folder, "--once")
        result = edgemapo.serve(bundle.path, tmp_path / "run", broker=str(address), rounds=15, min_devices=1)
        assert client.wait(10) == 0 and result["accuracy"] > 0.9
    model, hum = edgemapo.current_model(tmp_path / "state-ann"), folder / "hum/0.wav"
    assert model.labels([hum, str(folder / "whistle/10.wav")]).tolist() == ["hum", "whistle"]
    edgemapo.finish(tmp_path / "run", tmp_path / "m.onnx", model=small_cnn())
    x = read_sound(hum, model.rows.shape, rate_hz=16000)[None]
    np.testing.assert_allclose(
        onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"x": x})[0], model(hum), atol=1e-3
    )
