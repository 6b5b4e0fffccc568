import simgpu
from simgpu.cli import main


def test_devices_lists_profiles_and_real_devices(capsys):
    assert main(["devices"]) == 0
    output = capsys.readouterr().out
    with simgpu.Context("opencl") as real:
        for part in ("discrete", "integrated", "quad", "islands", real.device.name):
            assert part in output


def test_a_captured_profile_simulates_the_real_devices(tmp_path):
    path = tmp_path / "mine.toml"
    assert main(["profile", "capture", str(path)]) == 0
    with simgpu.Context("opencl") as real, simgpu.Context("sim", profile=path) as sim:
        assert [(d.name, d.limits) for d in sim.devices] == [
            (d.name, d.limits) for d in real.devices
        ]


def test_errors_are_one_message_and_a_status(capsys):
    assert main(["profile", "capture", "--backend", "opncl"]) == 2
    assert main(["run"]) == 2
    assert capsys.readouterr().err.splitlines() == [
        "simgpu: there is no backend 'opncl'; did you mean 'opencl'?",
        "simgpu: give a script, a module or an executable, as in: simgpu run script.py",
    ]
