"""Which ticks run, as `TestHost.advance` shows them."""

import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from benzene import Result, StartupError
from benzene_hosting.scheduling import Job
from benzene_hosting.sending import InProcessSender
from tests.scheduling.timed import START, AsyncSession, Timed, at

DAY = timedelta(days=1)
SPRING, AUTUMN = datetime(2031, 3, 30, tzinfo=UTC), datetime(2031, 10, 26, tzinfo=UTC)


@pytest.mark.parametrize("driver", ["own", "session", "psycopg"])
async def test_each_tick_runs_in_turn_and_a_first_start_makes_up_nothing(url, driver):
    app = Timed(url.replace("asyncpg", "psycopg") if driver == "psycopg" else url)
    if driver == "session":
        app.work = AsyncSession
    job = Job("report:send", {"to": "ada"}, cron="0 9 * * 1-5", timezone="America/New_York")
    async with app.test_host(job, now=at(days=3, hours=15)) as host:
        assert app.tried == []
        await host.advance(5 * DAY)
    assert app.ticks == [at(days=day, hours=14) for day in (4, 7, 8)]
    assert app.tried[0].body == b'{"to":"ada"}'
    assert app.tried[0].headers["benzene-tick"] == "2031-01-10T09:00:00-05:00"
    assert len({each.message_id for each in app.tried}) == 3
    assert await app.is_empty()


@pytest.mark.parametrize("every", [30, timedelta(seconds=30), "00:00:30"])
async def test_an_interval_counts_from_a_round_time(every):
    app = Timed()
    async with app.test_host(Job("report:send", every=every), now=at(seconds=7), every_process=True) as host:
        await host.advance(83)
    assert app.ticks == [at(seconds=30), at(seconds=60), at(seconds=90)]


@pytest.mark.parametrize("every_process", [False, True])
@pytest.mark.parametrize(
    ("cron", "day", "hours"),
    [
        # London's clocks go from 1:00 to 2:00 in spring, and from 2:00 to 1:00 in autumn, both at 1:00 UTC.
        ("30 1 * * *", SPRING, [1, 24.5]),
        ("0,30 1 * * *", SPRING, [1, 24, 24.5]),
        ("30 2 * * *", SPRING, [1.5, 25.5]),
        ("*/30 1 * * *", SPRING, [24, 24.5]),
        ("30 1 * * *", AUTUMN, [0.5, 25.5]),
        ("0 30 1 * * *", SPRING, [1, 24.5]),
        ("0 30 1 * * *", AUTUMN, [0.5, 25.5]),
        ("0 9 * * *", AUTUMN, [9]),
        ("*/30 1 * * *", AUTUMN, [0, 0.5, 1, 1.5, 25, 25.5]),
    ],
)
async def test_daylight_saving_follows_debian_cron(sqlite, every_process, cron, day, hours):
    app, job = Timed(sqlite), Job("report:send", cron=cron, timezone="Europe/London")
    async with app.test_host(job, now=day - timedelta(minutes=1), every_process=every_process) as host:
        await host.advance(timedelta(hours=26))
    assert app.ticks == [day + timedelta(hours=each) for each in hours]


@pytest.mark.parametrize(
    ("cron", "first"),
    [
        ("  0   9 * jan\tTue-FRI ", at(days=1, hours=9)),
        ("0 0 * * 7", at(days=6)),
        ("*/60 */24 * * 0", at(days=6)),
        ("0 30 9 * * 2", at(days=1, hours=9.5)),
        ("5,20 0 0 * * 1", at(seconds=20)),
    ],
)
async def test_an_expression_is_read_as_people_write_it(cron, first):
    app = Timed()
    async with app.test_host(Job("report:send", cron=cron), now=at(seconds=5), every_process=True) as host:
        await host.advance(first - at(seconds=5))
    assert app.ticks == [first]


async def test_a_restart_in_the_repeated_hour_does_not_repeat_its_job(sqlite):
    app, job = Timed(sqlite), Job("report:send", cron="30 1 * * *", timezone="Europe/London")
    for minutes in (0, 70):
        async with app.test_host(job, now=AUTUMN + timedelta(minutes=minutes)) as host:
            await host.advance(3600)
    assert app.ticks == [AUTUMN + timedelta(minutes=30)]


@pytest.mark.parametrize("zone", ["Europe/London", "America/Santiago", "Australia/Lord_Howe"])
@pytest.mark.parametrize("cron", ["30 1 * * *", "0 0,2 * * *", "15 * * * *", "*/20 0-2 * * *"])
def test_replicas_find_the_same_ticks_whenever_they_look(zone, cron):
    schedule, luck = Job("a", cron=cron, timezone=zone).schedule(), random.Random(1)
    for change in (SPRING, AUTUMN, *(datetime(2031, *day, tzinfo=UTC) for day in ((4, 5), (9, 6), (10, 4)))):
        ticks = [schedule.next_after(change - 2 * DAY)]
        while ticks[-1] < change + 3 * DAY:
            ticks.append(schedule.next_after(ticks[-1]))
        for _ in range(100):
            now = change + luck.uniform(-0.5, 1.5) * DAY
            assert schedule.latest(change - 2 * DAY, now) == max(tick for tick in ticks if tick <= now)
            assert schedule.next_after(now) == min(tick for tick in ticks if tick > now)


@pytest.mark.parametrize(
    ("zone", "change"),
    [
        ("Africa/Cairo", (4, 24)),
        ("America/Havana", (11, 2)),
        ("America/Santiago", (9, 7)),
        ("Australia/Lord_Howe", (4, 5)),
        ("Australia/Lord_Howe", (10, 4)),
        ("Pacific/Chatham", (9, 27)),
    ],
)
def test_a_wildcard_follows_the_wall_clock_through_changes_at_midnight_and_by_half_an_hour(zone, change):
    start, luck = datetime(2031, *change, tzinfo=UTC) - DAY, random.Random(1)
    times = [start + timedelta(minutes=15 * quarter) for quarter in range(4 * 24 * 5)]
    shown = {time: time.astimezone(ZoneInfo(zone)) for time in times}
    for minutes, hours in [(60, 6), (60, 2), (30, 24), (15, 3)]:
        for days, names in [(range(1, 8), "*"), ((1, 5, 7), "mon,fri,sun")]:
            schedule = Job("a", cron=f"*/{minutes} */{hours} * * {names}", timezone=zone).schedule()
            ticks = [
                time
                for time, wall in shown.items()
                if wall.minute % minutes == wall.hour % hours == 0 and wall.isoweekday() in days
            ]
            for now in [start, *(start + luck.random() * (ticks[-1] - start) for _ in range(20))]:
                assert schedule.next_after(now) == min(tick for tick in ticks if tick > now)


async def test_a_job_whose_every_time_the_clocks_skip_fails_start_up():
    job = Job("report:send", cron="* 1 * 3 0L", timezone="Europe/London")
    with pytest.raises(StartupError, match="no date fits"):
        Timed().builder(job, every_process=True).build()


@pytest.mark.parametrize("schedule", [{"every": 1}, {"cron": "* * * * * *"}])
async def test_one_run_makes_up_for_a_long_outage(url, schedule):
    app, job = Timed(url), Job("report:send", **schedule)
    async with app.test_host(job):
        pass
    async with app.test_host(job, now=at(days=3000, seconds=0.5)) as host:
        await host.advance(2)
    assert app.ticks == [at(days=3000, seconds=each) for each in (0, 1, 2)]


async def test_a_replica_whose_clock_is_behind_repeats_nothing(url, capsys):
    app, job = Timed(url), Job("report:send", every=3600)
    async with app.test_host(job) as ahead:
        await ahead.advance(timedelta(hours=3))
    async with app.test_host(job, now=at(hours=1)) as behind:
        await behind.advance(timedelta(hours=3))
    assert app.ticks == [at(hours=each) for each in (1, 2, 3, 4)]
    assert "Is a clock wrong?" in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("cron", "starts", "expected"),
    [
        ("0 10 * * *", [11], []),  # That was never a tick.
        ("0 12 * * *", [11, 13], [12]),  # This was, and was missed.
        ("0 10 * * *", [35], [34]),  # So was one of the old schedule.
    ],
)
async def test_a_changed_schedule_makes_up_only_what_was_missed(sqlite, cron, starts, expected):
    app = Timed(sqlite)
    async with app.test_host(Job("report:send", cron="0 9 * * *")) as host:
        await host.advance(timedelta(hours=9.5))
    for hour in starts:
        async with app.test_host(Job("report:send", cron=cron), now=at(hours=hour)) as host:
            await host.advance(0)
    assert app.ticks == [at(hours=hour) for hour in (9, *expected)]


async def test_two_releases_run_each_tick_of_either_schedule_once(url):
    app = Timed(url)
    async with (
        app.test_host(Job("report:send", every=20)) as old,
        app.test_host(Job("report:send", every=30)) as new,
    ):
        for _ in range(9):
            await old.advance(10)
            await new.advance(10)
    assert app.ticks == [at(seconds=each) for each in (20, 30, 40, 60, 80, 90)]


async def test_two_jobs_with_one_topic_are_told_apart_by_name(url):
    app, odd = Timed(url), "é\0\ud800" * 2000
    async with app.test_host(Job("report:send", every=60), Job("report:send", every=60, name=odd)) as host:
        await host.advance(60)
    assert [each.headers["benzene-job"] for each in app.tried] == ["report:send", odd]


async def test_a_job_belongs_to_its_outbox(url):
    from sqlalchemy import MetaData

    from benzene_hosting.outbox.sql import outbox_table

    shop, twin, other, job = Timed(url), Timed(url), Timed(url), Job("report:send", every=60)
    twin.config["benzene:service:name"] = "shop-worker"
    other.outbox_options["table"] = outbox_table(MetaData(), "other_outbox")
    async with shop.test_host(job) as first, twin.test_host(job) as second, other.test_host(job) as third:
        for host in (first, second, third):
            await host.advance(60)
    assert (shop.ticks, twin.ticks, other.ticks) == ([at(minutes=1)], [], [at(minutes=1)])


async def test_nothing_piles_up_behind_a_failing_run(url):
    app = Timed(url, retry_delay=250, max_retry_delay=250)

    async def fail_once(context):
        return Result.service_unavailable() if len(app.tried) == 1 else None

    app.on_run = fail_once
    async with app.test_host(Job("report:send", every=10)) as host:
        await host.advance(100)
        assert await app.sql("select count(*) from benzene_outbox") == [(1,)]
        await host.advance(200)
    assert app.ticks[0] == at(seconds=10) and app.ticks[1] > at(seconds=100)
    assert app.ticks[1:] == [app.ticks[1] + timedelta(seconds=10 * n) for n in range(len(app.ticks) - 1)]
    assert app.ticks[-1] == at(seconds=300)


@pytest.mark.parametrize("own_route", [False, True])
async def test_a_dead_letter_lets_the_next_tick_run(sqlite, own_route):
    app = Timed(sqlite)

    async def fail_once(context):
        return Result.bad_request() if len(app.tried) == 1 else None

    def more(app):
        if own_route:
            app.route_outbound("report:*", to=InProcessSender(), outbox=True)

    app.on_run = fail_once
    app.config[f"benzene:{'in_process_sender' if own_route else 'local_queue'}:max_attempts"] = 1
    async with app.test_host(Job("report:send", every=60), more=more) as host:
        await host.advance(120)
    assert (len(app.tried), app.ticks) == (2, [at(minutes=2)])


async def test_a_tick_whose_message_is_not_saved_is_given_back(url):
    app, refusing = Timed(url), [True]

    async def refuse(send, next):
        if refusing:
            send.result = Result.forbidden()
        else:
            await next()

    async with app.test_host(Job("report:send", every=60), more=lambda app: app.use_outbound(refuse)) as host:
        with pytest.raises(RuntimeError, match="refused"):
            await host.advance(60)
        refusing.clear()
        await host.advance(0)
    assert app.ticks == [at(minutes=1)]


async def test_a_deleted_row_is_written_again_and_one_of_a_later_format_is_left(sqlite):
    app = Timed(sqlite)
    async with app.test_host(Job("report:send", every=60)) as host:
        await app.sql("delete from benzene_schedule")
        await host.advance(60)
        await app.sql("update benzene_schedule set format = 2")
        with pytest.raises(LookupError, match="format 2"):
            await host.advance(60)
    assert app.ticks == [at(minutes=1)]


@pytest.mark.parametrize(
    ("settings", "minutes"),
    [
        ({"BENZENE__JOB_REPORT_SEND__EVERY": "00:04:00"}, [4, 8]),
        ({"BENZENE__JOB_REPORT_SEND__CRON": "3,7 * * * *"}, [3, 7]),
        ({"BENZENE__JOB_REPORT_SEND__ENABLED": "false"}, []),
        ({"BENZENE__SCHEDULER__ENABLED": "false"}, []),
        ({"BENZENE__SCHEDULER__HANDLES": "mail:*"}, []),
    ],
)
@pytest.mark.parametrize("schedule", [{"every": 60}, {"cron": "* * * * *"}])
async def test_settings_change_a_schedule_or_turn_it_off(sqlite, schedule, settings, minutes):
    app = Timed(sqlite)
    app.config |= settings
    async with app.test_host(Job("report:send", **schedule), now=START) as host:
        await host.advance(600)
    assert app.ticks == [at(minutes=each) for each in minutes]
    assert not [each for each in host.host.warnings if "job" in each.lower()]
