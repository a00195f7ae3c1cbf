from support import ROOT

from pgjax.cli.list import format_listing


def test_settings_page_ends_with_the_listing():
    page = (ROOT / "docs/settings.md").read_text()
    expected = format_listing(["algorithms", "settings"]) + "\n"
    assert page.endswith(expected), "replace its end with `pgjax list algorithms settings`"


def test_default_listing_includes_environments():
    assert "Pendulum-v1" in format_listing([])


def test_listing_of_settings_has_their_resolved_values():
    lines = format_listing(["algo=ppo", "env=Pendulum-v1"]).splitlines()
    assert {"env.g=10", "update.clip=0.2"} <= set(lines)
