import re

from simgpu.teach import demo


def test_the_demo_moves_each_byte_once_and_agrees_with_numpy(backend, capsys, monkeypatch):
    monkeypatch.setenv("SIMGPU_BACKEND", backend)
    assert demo.main() == 0
    text = capsys.readouterr().out
    assert f"on the {backend} backend" in text and "matches NumPy" in text

    def moved(route):
        return [int(n.replace(",", "")) for n in re.findall(rf"{route} +([\d,]+) B  \w", text)]

    first_six_tiles = 66 * 258 + 64 * 130
    uploads = [first_six_tiles, 258 * 258 - first_six_tiles, 16 * 16]
    assert moved("upload") == [4 * pixels for pixels in uploads]
    assert moved("download") == [4 * 64 * 64, 4 * 15 * 64 * 64]


def test_a_wrong_kernel_fails_the_demo(capsys, monkeypatch):
    monkeypatch.setattr(demo, "SOURCE", demo.SOURCE.replace("9.0f", "8.0f"))
    assert demo.main() == 1
    assert "DIFFERS" in capsys.readouterr().out
