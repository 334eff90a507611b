import socket

from tests.processes import wait_until


def test_a_signal_during_start_up_is_exit_0(fleet):
    folder = fleet.folder / "early"
    ports = ("--listen", "127.0.0.1:0", "--agent-listen", "127.0.0.1:0")
    process = fleet.spawn("consortium", "server", "--data", folder, *ports)
    wait_until(folder.exists)
    process.terminate()
    assert process.wait() == 0


def test_a_port_in_use_and_a_second_server_are_one_line_each(fleet):
    fleet.start_server()
    for folder, address, cause in [
        ("other", fleet.api_address, fleet.api_address),
        (fleet.profile.parent, "127.0.0.1:0", "already using"),
    ]:
        ports = ("--listen", address, "--agent-listen", "127.0.0.1:0")
        done = fleet.cli("server", "--data", folder, *ports)
        [line] = done.stderr.decode().splitlines()
        assert done.returncode == 1
        assert cause in line


def test_peers_that_hang_up_leave_nothing_in_the_log(fleet):
    server = fleet.start_server()
    before = server.log()
    for address in (fleet.api_address, fleet.agent_address):
        host, port = address.split(":")
        for opening in (b"", b"\x16\x03\x01", b"GET / HTTP/1.1\r\n\r\n"):
            with socket.create_connection((host, int(port))) as peer:
                peer.sendall(opening)
    assert fleet.cli("agents", "list").returncode == 0
    assert server.log() == before
