import pytest

from consortium.server.access.patterns import admits

RESTART = "systemctl restart *"
ARGV = ["systemctl", "restart", "*"]


@pytest.mark.parametrize(
    ("pattern", "value"),
    [
        ("*", "anything; at all"),
        ("*", None),
        (RESTART, "systemctl restart getty@tty1.service"),
        (ARGV, ["systemctl", "restart", "php8.2-fpm"]),
        ([["uptime"], ARGV], ["uptime"]),
        (["uptime", "df -h"], "df -h"),
        ("/var/log/*", "/var/log/nginx/a..b.log"),
        ("a[1]?*", "a[1]?x"),
        ({"LANG": "*", "TZ": "UTC"}, {"TZ": "UTC"}),
        ([10, 20], 20),
        (True, True),
    ],
)
def test_admitted(pattern, value):
    assert admits(pattern, value)


@pytest.mark.parametrize(
    "ending",
    [
        *("a; id", "a;id", "a&&id", "a|id", "$(id)", "`id`", "a\nid", "a>x", "a b", "a\tb"),
        *("--force", "-Hhost", "'a'", "a\\", "*", "~", "{a,b}", "a\u00a0b", "a\0", "../a"),
    ],
)
def test_a_star_is_one_plain_word(ending):
    assert not admits(RESTART, f"systemctl restart {ending}")
    assert not admits(ARGV, ["systemctl", "restart", ending])


@pytest.mark.parametrize(
    ("pattern", "value"),
    [
        (ARGV, ["systemctl", "restart", "a", "b"]),
        (ARGV, ["systemctl", "restart"]),
        (ARGV, None),
        (ARGV, "rm -rf /"),
        ("/var/log/*", "/var/log/../../etc/shadow"),
        ("/var/log/*", "/var/log/.."),
        ("/var/log/.*", "/var/log/../x"),
        ("/var/log/*", "/var/logs"),
        ("/var/log/*", "/var/log/.?/x"),
        ("a[1]*", "a1"),
        ({"LANG": "*"}, {"LD_PRELOAD": "x"}),
        (1, True),
        ("1", 1),
    ],
)
def test_refused(pattern, value):
    assert not admits(pattern, value)
