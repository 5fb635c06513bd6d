"""A gateway's words reach an error message, without its markup."""

import pytest

from dsh_trio.sansio._quote import excerpt, words_of


@pytest.mark.parametrize("text", ["<image> count mismatch: got <2>", "<Response [400]>"])
def test_text_in_angle_brackets_is_no_page(text):
    assert words_of(text) == text


@pytest.mark.parametrize("start", ["<!DOCTYPE html>", "<HTML lang=en>", "<h1>", "<?xml ?>"])
def test_a_page_loses_its_markup(start):
    assert excerpt(words_of(f"{start}<b>Bad</b> gateway")) == "Bad gateway"


def test_long_compact_json_is_cut_between_its_strings():
    quoted = excerpt("[" + '"sk-secret!key",' * 200 + "]")
    assert len(quoted) > 900
    assert quoted.replace("sk-secret!key", "").strip('[",.') == ""
