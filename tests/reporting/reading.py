"""Reads a written report back."""

import html
import re
from xml.etree import ElementTree


def page_of(out, name="index.html"):
    return (out / name).read_text(encoding="utf-8")


def words_of(out, name="index.html"):
    body = page_of(out, name).partition("<main>")[2].partition("<script>")[0]
    return " ".join(html.unescape(re.sub("<[^>]*>", "", body)).split())


def words_in_figure(path):
    return " ".join(ElementTree.parse(path).getroot().itertext())
