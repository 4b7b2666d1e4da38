"""The league's section for a game with several sides."""

from ringspar.league.table import (
    RANDOM_ID,
    Cell,
    Estimate,
    LeagueTable,
    Member,
    PastAgent,
    Rating,
    Share,
    compute_member_id,
)
from ringspar.runs import directory as files
from tests.report.test_in_browser import MARKUP
from tests.support.bidding_game import write_bidding_run
from tests.support.reports import read_section_ids, write_report

SIDES = ["red", MARKUP[:48]]
EXPLOITER = Member(
    member_id=compute_member_id("exploiter", 2), kind="exploiter", name=MARKUP, sides=SIDES[1:]
)


def create_agent(round_number, returns):
    """`returns` are the main side's, by opponent id."""
    cells = [
        Cell(
            opponent_id=opponent_id,
            side="red",
            opponent_sides=SIDES[1:],
            episodes=10,
            wins=5,
            draws=1,
            returns={
                side: Estimate(mean=sign * mean, error=0.1)
                for side, sign in zip(SIDES, (1, -1), strict=True)
            },
        )
        for opponent_id, mean in returns.items()
    ]
    updates = 100 * round_number
    return PastAgent(round=round_number, updates=updates, episodes=10, wins={}, cells=cells)


def write_league_run(path, **fields):
    directory = write_bidding_run(path, dict.fromkeys(SIDES, 1), {"env.kwargs.players": SIDES})
    table = LeagueTable(sides=SIDES, trained_sides=SIDES, **fields)
    directory.write_file(files.LEAGUE, table.model_dump_json().encode())
    return directory


def test_league_shows_payoffs_ratings_shares_and_gains_as_text(tmp_path, open_report):
    first, second = (compute_member_id("snapshot", number) for number in (1, 2))
    directory = write_league_run(
        tmp_path,
        agents=[
            create_agent(1, {RANDOM_ID: 1}),
            create_agent(2, {RANDOM_ID: 2, second: 0.25, EXPLOITER.member_id: -0.5}),
        ],
        exploiters=[EXPLOITER],
        ratings=[
            Rating(member_id=member_id, side="red", value=value, low=value - 1, high=value + 2)
            for member_id, value in {RANDOM_ID: -3, first: 1, second: 2}.items()
        ],
        shares=[Share(member_id=first, side=side, value=0.125) for side in SIDES],
    )
    page = open_report(write_report(directory), width=320)

    def read_rows(selector):
        rows = page.locator(f"{selector} tbody tr").all()
        return [row.locator("th, td").all_text_contents() for row in rows]

    assert read_rows("#payoffs") == [
        ["random", "1", "2"],
        ["snapshot 2", "", "0.25"],
        [MARKUP, "", "-0.5"],
        ["snapshot 2", "", "-0.25"],  # the other side's table
    ]
    assert read_rows("#pool")[:3] == [
        ["self-play", "75%", "", ""],
        ["random", "0%", "-3 (-4 to -1)", ""],
        ["snapshot 1", "25%", "1 (0 to 3)", ""],
    ]
    assert page.text_content("#gains .tile") == f"As {SIDES[1]}0.7595% interval 0.473 to 1.03"
    assert page.locator("#ratings .errorbar").count() == 2
    assert f"red against self (as {SIDES[1]})" in page.text_content("#players")
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_league_without_a_round_has_no_section(tmp_path):
    assert "league" not in read_section_ids(write_report(write_league_run(tmp_path)))
