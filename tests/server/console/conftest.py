import os
import ssl
from itertools import count

import httpx
import pytest

from tests.browsers import chromium, find_chromium, signed_in
from tests.server.console.scene import running_scene

_numbers = count(1)


def need(found, what):
    """CI sets the variable, so that there a missing tool is a failure."""
    if not found:
        (pytest.fail if os.environ.get("CONSORTIUM_TEST_CONSOLE") else pytest.skip)(what)
    return found


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    with running_scene(tmp_path_factory.mktemp("console")) as scene:
        yield scene


@pytest.fixture(scope="module")
def browser(request):
    need(find_chromium(), "the console's browser tests need Chromium on the PATH")
    scene = request.getfixturevalue("scene")
    with chromium(scene.client().get_ca().current.certificate) as browser:
        yield browser


@pytest.fixture
def axe(pytestconfig):
    path = pytestconfig.rootpath / "console/node_modules/axe-core/axe.min.js"
    need(path.exists(), "the accessibility check needs `npm ci` in console/")
    return path.read_text()


@pytest.fixture
def new_user(scene):
    return lambda role: scene.user(f"{role}{next(_numbers)}", role)


@pytest.fixture
def open_as(browser, scene):
    """Opens pages. A script error or a breach of the content policy in any fails the test."""
    pages, faults = [], []

    def open_as(client, **options):
        page = signed_in(browser, client, **options)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Content Security" in said.text and faults.append(said))
        page.on("dialog", lambda asked: asked.accept())
        pages.append(page)
        return page

    yield open_as
    for page in pages:
        page.context.close()
    assert not faults
    assert "Traceback" not in scene.server.log()


@pytest.fixture
def page(open_as, scene):
    return open_as(scene.client())


@pytest.fixture
def visitor(scene):
    """Makes HTTP clients that send what a browser would, signed in if given an SDK client."""
    profile, made = scene.client().profile, []

    def visitor(client=None):
        http = httpx.Client(
            base_url=profile.url,
            headers={"Origin": profile.url},
            verify=ssl.create_default_context(cafile=profile.ca),
            trust_env=False,
            timeout=30,
        )
        made.append(http)
        if client:
            assert http.get(client.create_sign_in_link().url).status_code == 303
        return http

    yield visitor
    for http in made:
        http.close()
    assert "Traceback" not in scene.server.log()
