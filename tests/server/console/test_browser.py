"""Each flow in Chromium, against a real server and real agents."""

import re
import shlex

import pytest
from playwright.sync_api import expect

from consortium.protocol.access import ApprovalRule
from tests.browsers import signed_in
from tests.processes import PATIENCE, wait_until
from tests.server.console.scene import MARKUP, PASSWORD, until

expect.set_options(timeout=PATIENCE * 1000)

SERIOUS = """async () => (await axe.run({resultTypes: ["violations"]})).violations
    .filter(found => ["serious", "critical"].includes(found.impact))
    .map(found => [location.pathname, found.id, found.nodes[0].html])"""
TOO_WIDE = "document.documentElement.scrollWidth > innerWidth"


def press(page, name):
    page.get_by_role("main").get_by_role("button", name=name, exact=True).first.click()


def follow(page, name):
    page.get_by_role("main").get_by_role("link", name=name, exact=True).first.click()


def fill(page, label, text):
    page.get_by_label(label, exact=True).fill(text)


def shows(page, text, where="main"):
    expect(page.locator(where)).to_contain_text(text)


def ends(page, state):
    expect(page.locator("#state")).to_have_text(state)


def on_screen(page, text):
    shows(page, text, ".xterm-rows")


def id_of(page):
    return page.url.split("/")[4]


def test_a_password_leads_on_to_the_page_that_was_asked_for(page, scene, new_user):
    name = new_user("operator").server_info().user
    scene.client().set_password(name, PASSWORD)
    page.get_by_role("button", name="Sign out").click()
    page.goto("/agents/web1")
    fill(page, "Name", name)
    fill(page, "Password", "not the password")
    page.keyboard.press("Enter")
    shows(page, "The name or the password is wrong.")
    fill(page, "Password", PASSWORD)
    page.keyboard.press("Enter")
    expect(page).to_have_url("/agents/web1")
    scene.client().remove_user(name)
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(page).to_have_url(re.compile("/sign-in"))


def test_searching_and_labelling_the_fleet_by_keyboard(page):
    names = page.locator("tbody .name")
    expect(names).to_have_text(["db1", "web1", "web2"])
    for typed, found in {"role=web": ["web1", "web2"], "b1": ["db1", "web1"], "zzz": []}.items():
        page.goto("/")
        page.keyboard.type(f"/{typed}\n")
        expect(names).to_have_text(found)
    shows(page, "No agent matches")
    page.goto("/agents/db1")
    fill(page, "Labels to set", "zone=a")
    page.keyboard.press("Enter")
    press(page, "Remove the label zone")
    expect(page.locator("main")).not_to_contain_text("zone=a")


def test_the_form_has_every_kind_of_option_and_its_command_does_the_same(page, scene):
    page.goto("/run")
    follow(page, "survey")
    fill(page, "Target", "web9")
    page.get_by_label("count").fill("0")
    shows(page, "more than 0", "[id='option.count-fault']")
    shows(page, "No agent is named 'web9'", "#target-fault")
    expect(page.get_by_label("count")).to_have_attribute("aria-invalid", "true")
    page.get_by_label("count").fill("007")
    expect(page.get_by_label("count")).not_to_have_attribute("aria-invalid", "true")
    fill(page, "Target", "web1")
    fill(page, "text", "it's $HOME\nno")
    page.get_by_label("loud").uncheck()
    page.get_by_label("colour").select_option("blue")
    page.get_by_label("tu", exact=True).check()
    fill(page, "items", "01\na=b")
    fill(page, "sizes", "x=1.5")
    shows(page, "sizes=x=1.5", "#preview")
    command = shlex.split(page.locator("#preview pre").inner_text())
    fill(page, "password", "hunter2")
    shows(page, "--prompt password", "#preview")
    page.keyboard.press("Control+Enter")
    ends(page, "succeeded")

    task = scene.client().get_task(id_of(page))
    expected = {"count": 7, "text": "it's $HOME\nno", "loud": False, "colour": "blue"}
    expected |= {"days": ["mo", "tu"], "items": ["01", "a=b"], "sizes": {"x": 1.5}}
    assert task.arguments == expected | {"password": "********"}
    assert task.data == {"password_length": 7} and "hunter2" not in page.content()
    assert scene.cli(*command[1:]).returncode == 0
    assert scene.client().get_task(scene.client().list_tasks()[0].id).arguments == expected

    follow(page, "Run again")
    press(page, "Run")
    ends(page, "succeeded")
    assert scene.client().get_task(id_of(page)).arguments == expected


def test_progress_and_events_are_live_and_a_task_can_be_cancelled(page, scene, tmp_path):
    command = f"{until(tmp_path / 'go')}; printf halfway; sleep 60"
    page.goto(f"/tasks/{scene.client().submit('web1', 'stepper', {'command': command}).id}")
    (tmp_path / "go").touch()
    shows(page, "40% Under way")
    shows(page, "warning halfway", ".timeline")
    press(page, "Cancel")
    ends(page, "cancelled")


def test_output_is_live_and_coloured_and_outlives_a_restart(page, scene, tmp_path):
    command = rf"printf '\033[31mred\033[0m caf\303'; {until(tmp_path / 'go')}; printf '\251 end'"
    page.goto(f"/tasks/{scene.client().submit('web1', 'exec', {'command': command}).id}")
    expect(page.locator(".xterm-fg-1")).to_have_text("red")
    expect(page.locator(".xterm-fg-1")).to_have_css("color", "rgb(255, 123, 114)")
    scene.server.kill()
    expect(page.locator("#disconnected")).to_be_visible()
    (tmp_path / "go").touch()
    scene.server.start()
    expect(page.locator(".xterm-rows")).to_have_text("red café end")
    ends(page, "succeeded")
    expect(page.locator("#disconnected")).to_be_hidden()
    scene.client().wait_for_agents("*", PATIENCE)


def test_100_mb_of_output_ends_on_its_last_line(page, scene, tmp_path):
    command = f"{until(tmp_path / 'go')}; yes {'x' * 99} | head -c 100000000; echo THE END"
    page.goto(f"/tasks/{scene.client().submit('web1', 'exec', {'command': command}).id}")
    (tmp_path / "go").touch()
    on_screen(page, "THE END")
    shows(page, "stdout 95.4 MiB", ".files")
    page.reload()
    on_screen(page, "THE END")
    page.locator(".xterm").click()
    page.keyboard.press("Shift+PageUp")
    expect(page.locator(".xterm-rows")).not_to_contain_text("THE END")
    assert page.evaluate("performance.memory.usedJSHeapSize") < 100 * 2**20


def test_a_huge_count_in_an_escape_sequence_does_not_hang_the_page(page, scene):
    output = "".join(f"x\\033[2000000000{final}" for final in "bILMSTZ")
    task = scene.client().run("web1", "exec", {"command": f"printf '{output}'; echo the end"})
    page.goto(f"/tasks/{task.id}")
    on_screen(page, "xxxxxxxthe end")


def test_markup_stays_text(page, scene, tmp_path):
    admin, file = scene.client(), tmp_path / MARKUP
    file.write_text("x")
    echo = {"argv": ["echo", MARKUP]}
    task, download = (
        admin.run("web1", "exec", echo),
        admin.run("web1", "download", {"source": str(file)}),
    )
    places = {
        "/agents/web2": "#facts",
        f"/tasks/{task.id}": ".xterm-rows",
        f"/tasks/{download.id}": ".files",
        f"/jobs/{admin.wait_job(admin.submit_job('web*', 'exec', echo).id).id}": ".result",
        f"/run?task={task.id}": "[id='option.argv']",
        "/tasks": "table",
        "/audit": "table >> nth=0",
    }
    for path, where in places.items():
        page.goto(path)
        shows(page, MARKUP, where)
        assert page.locator("#planted").count() == 0
    page.goto(f"/tasks/{download.id}")
    with page.expect_download() as saved:
        follow(page, MARKUP)
    assert saved.value.path().read_text() == "x"


def test_a_job_in_batches_shows_its_hosts_and_folds_their_results(page, scene, tmp_path):
    follow(page, "Run on all")
    fill(page, "command", f"{until(tmp_path / 'go')}; echo same")
    fill(page, "Batch size", "none")
    shows(page, "takes a number of hosts", "#batch-fault")
    fill(page, "Batch size", "2")
    shows(page, "3 hosts in 2 batches", "#reach")
    shows(page, "1 would deny: db1", "#preview")
    press(page, "Run")
    for state, name in {"denied": "db1", "running": "web1", "queued": "web2"}.items():
        expect(page.locator(f".grid .{state}")).to_have_text(name)
    (tmp_path / "go").touch()
    ends(page, "failed")
    results = [re.compile(r"1 host denied db1"), re.compile(r"2 hosts succeeded web1, web2")]
    expect(page.locator(".result h3")).to_have_text(results)
    press(page, "Retry the failed")
    expect(page.locator(".grid a")).to_have_text(["db1"])


def test_a_terminal_follows_the_window_and_is_replayed(page, scene):
    page.goto("/agents/web1")
    follow(page, "Terminal")
    expect(page.locator("[name=cols]")).not_to_have_value("")
    size = f"{page.input_value('[name=rows]')} {page.input_value('[name=cols]')}"
    press(page, "Open terminal")
    on_screen(page, re.compile("[$#] "))
    assert "{rows} {cols}".format_map(scene.client().get_task(id_of(page)).arguments) == size
    page.keyboard.type("echo é$((6*7)) $(stty size)\n")
    on_screen(page, f"é42 {size}")

    page.reload()
    on_screen(page, "é42")
    page.set_viewport_size({"width": 1000, "height": 500})
    lines = page.locator(".xterm-rows > div")
    wait_until(lambda: lines.count() < int(size.split()[0]))
    page.keyboard.type("echo now $(stty size)\n")
    on_screen(page, f"now {lines.count()} ")
    page.keyboard.press("Control+.")
    expect(page.get_by_role("link", name="Details")).to_be_focused()
    page.locator(".xterm").click()
    page.keyboard.type("exit 7\n")
    ends(page, "failed")

    follow(page, "Replay")
    expect(page.locator("#position")).to_be_enabled()
    page.locator("#position").press("End")
    on_screen(page, "é42")
    expect(page.locator("#play")).to_have_text("Play")
    page.locator("#position").press("Home")
    expect(page.locator(".xterm-rows")).not_to_contain_text("é42")


def test_a_rule_holds_work_until_it_is_approved_or_denied(page, scene, new_user):
    page.goto("/approvals")
    shows(page, "Nothing is waiting")
    for label, text in {"Rule": "pair", "Capabilities": "exec", "Roles": "operator"}.items():
        fill(page, label, text)
    press(page, "Save rule")
    shows(page, "pair", "table")
    operator, work = new_user("operator"), {"command": "echo approved"}
    for submit, target in ((operator.submit, "web1"), (operator.submit_job, "web*")):
        for verb, state in {"Approve": "succeeded", "Deny": "denied"}.items():
            submit(target, "exec", work)
            page.goto("/approvals")
            follow(page, "Review")
            shows(page, '"echo approved"', ".asking")
            address = page.url
            press(page, verb)
            expect(page.locator(".asking")).to_have_count(0)
            page.goto(address)
            ends(page, state)
    page.goto("/approvals")
    press(page, "Remove")
    shows(page, "no task needs approval")


def test_a_schedule_is_added_paused_and_removed(page, scene):
    page.goto("/schedules")
    follow(page, "New schedule")
    follow(page, "ping")
    for label, text in {"Name": "nightly", "When": "at two", "Target": "role=web"}.items():
        fill(page, label, text)
    press(page, "Save schedule")
    shows(page, "at two", "#cron-fault")
    fill(page, "When", "30 2 * * *")
    press(page, "Save schedule")
    press(page, "Pause")
    shows(page, "paused")
    (added,) = scene.client().list_schedules()
    assert (added.cron, added.target, added.paused) == ("30 2 * * *", "role=web", True)
    press(page, "Remove")
    shows(page, "No schedules")


def test_a_user_is_managed_and_the_audit_log_tells(page):
    page.goto("/users")
    fill(page, "New user", "maya")
    press(page, "Add user")
    shows(page, "consortium_", "#issued")
    page.get_by_label("Role").select_option("operator")
    press(page, "Change role")
    shows(page, "The role was changed.")
    fill(page, "New password", PASSWORD)
    press(page, "Set password")
    shows(page, "The password was changed.")
    press(page, "Remove user")
    expect(page).to_have_url("/users")
    page.goto("/audit")
    fill(page, "Action starts with", "user.")
    press(page, "Filter")
    for row, action in enumerate(["user.removed", "user.changed", "user.added"]):
        shows(page, re.compile(rf"{action}\s+user=maya"), f"tbody tr >> nth={row}")


def test_a_viewer_is_offered_nothing_to_do(open_as, scene, new_user):
    task = scene.client().submit("web1", "exec", {"command": "echo seen; sleep 60"})
    page = open_as(new_user("viewer"))
    menu = page.get_by_role("navigation", name="Main").get_by_role("link")
    expect(menu).to_have_text(["Fleet", "Tasks", "Jobs", "Schedules", "Approvals"])
    for path in ("/agents/web1", f"/tasks/{task.id}/terminal"):
        page.goto(path)
        expect(page.locator("main :is(button, .button)")).to_have_count(0)
    on_screen(page, "seen")
    page.goto("/audit")
    shows(page, "Not allowed")
    scene.client().cancel(task.id)


def test_forms_work_without_scripts(open_as, scene):
    page = open_as(scene.client(), java_script_enabled=False)
    page.goto("/run?target=web1&capability=ping")
    press(page, "Preview")
    press(page, "Run")
    assert scene.client().wait(id_of(page)).state == "succeeded"


def test_an_empty_fleet_leads_to_the_first_host(browser, fleet):
    fleet.start_server()
    options = {"ignore_https_errors": True}  # The browser was told of the other server's CA.
    page = signed_in(browser, fleet.client(), **options)
    follow(page, "Create an invite")
    fill(page, "Labels", "role=web")
    press(page, "Create invite")
    token = page.locator("#invite pre").inner_text().split()[2]
    assert fleet.agent_cli("enroll", token, "--name", "first").returncode == 0
    page.goto("/")
    shows(page, "first offline never seen role=web", "tbody")
    page.context.close()


@pytest.mark.parametrize("scheme, width", [("light", 1280), ("dark", 375)])
def test_every_page_is_accessible_and_fits(axe, open_as, scene, new_user, scheme, width):
    admin = scene.client()
    task = admin.run("web1", "exec", {"command": "echo out; exit 3"})
    job = admin.wait_job(admin.submit_job("*", "download", {"source": __file__}).id)
    shell = admin.submit("web1", "shell")
    admin.save_approval_rule(ApprovalRule("look", ["ls"]))
    waiting = new_user("operator").submit("web1", "ls")
    admin.add_schedule("yearly", "0 0 1 1 *", "*", "ping")
    wait_until(lambda: admin.get_task(shell.id).artifacts)
    paths = f"""
        / /agents/web2 /agents/web1/terminal /run?capability=survey&target=* /tasks /tasks/{task.id}
        /tasks/{waiting.id} /tasks/{shell.id}/terminal /tasks/{shell.id}/replay /jobs /jobs/{job.id}
        /schedules /approvals /invites /users /users/admin /account /audit?action=job. /absent
        /sign-in"""
    page = open_as(admin, color_scheme=scheme, viewport={"width": width, "height": 700})
    page.add_init_script(axe)
    found = []
    for path in paths.split():
        page.goto(path)
        found += page.evaluate(SERIOUS)
        assert not page.evaluate(TOO_WIDE), path
    for each in (shell, waiting):
        admin.cancel(each.id)
    admin.remove_approval_rule("look")
    admin.remove_schedule("yearly")
    assert found == []
