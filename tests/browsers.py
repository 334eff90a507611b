"""Chromium for the console's tests and its screenshot. It trusts one server's key and no other."""

import base64
import hashlib
import os
import shutil
from contextlib import contextmanager

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from playwright.sync_api import sync_playwright

_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def find_chromium():
    names = [os.environ.get("CONSORTIUM_CHROMIUM"), "chromium", "chromium-browser", "google-chrome"]
    return next(filter(None, map(shutil.which, filter(None, names))), None)


@contextmanager
def chromium(ca_pem):
    key = x509.load_pem_x509_certificate(ca_pem.encode()).public_key()
    digest = hashlib.sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo))
    trust = f"--ignore-certificate-errors-spki-list={base64.b64encode(digest.digest()).decode()}"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=find_chromium(), args=[*_OFFLINE, trust]
        )
        try:
            yield browser
        finally:
            browser.close()


def signed_in(browser, client, **options):
    """A page of a browser profile of its own, signed in as the client's user."""
    page = browser.new_context(base_url=client.profile.url, **options).new_page()
    page.goto(client.create_sign_in_link().url)
    return page
