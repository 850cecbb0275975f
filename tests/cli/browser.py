"""Lays a page out in a real Chromium, which has no network."""

import html
import json
import re

from testbed import tools
from testbed.cluster.kube import run

_FLAGS = ("--headless", "--no-sandbox", "--disable-gpu", "--no-first-run", "--hide-scrollbars")


def evaluate(page, expression, folder, width=1100):
    """The value of a JavaScript expression, in which `page` is the document.

    A screenshot is left in the folder.
    """
    tools.apt("chromium", "fonts-dejavu-core")
    (frame := folder / "frame.html").write_text(
        '<meta charset="utf-8"><body style="margin: 0"><script>function measure(page) {'
        f"document.title = JSON.stringify({expression}) }}</script>"
        f'<iframe style="border: 0" width="{width}" height="4000" '
        f'onload="measure(this.contentDocument)" srcdoc="{html.escape(page)}"></iframe>'
    )
    files = f"--user-data-dir={folder / 'profile'}", f"--screenshot={folder / f'{width}.png'}"
    chromium = ("chromium", *_FLAGS, *files, f"--window-size={width},4000", "--dump-dom")
    dom = run("unshare", "--net", *chromium, frame.as_uri())
    return json.loads(html.unescape(re.search("<title>(.*?)</title>", dom)[1]))
