"""The service in a real browser."""

import json
import signal
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from browser import CLIPPED, DESK, PHONE, browser_page
from hosts.orders import orders, split
from hosts.service.calls import learn, metrics, predict

import bayestream as bs
from bayestream._models import interface


@pytest.fixture(scope="module")
def one_page():
    with browser_page() as page:
        page.set_default_timeout(120_000)
        yield page


@pytest.fixture
def page(one_page):
    one_page.set_viewport_size(DESK)
    one_page.problems.clear()
    one_page.requested.clear()
    yield one_page
    one_page.goto("about:blank")


def visit(page, client, rows):
    learn(client, rows).raise_for_status()
    page.goto(str(client.base_url))
    page.wait_for_selector("#state:text-is('Live')")
    page.wait_for_selector("#shown:has-text('worked out')", state="hidden")


def table(page, name="coefficients"):
    """Each row's cells, by its first."""
    script = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    return {first: rest for first, *rest in page.locator(f"#{name} tr").evaluate_all(script)}


def band_heights(page, name):
    """In one step, since the page draws its charts anew every second."""
    script = "query => [...document.querySelectorAll(query)].map(band => band.getBBox().height)"
    return page.evaluate(script, f"#{name} .band")


def test_the_page_follows_the_model_and_keeps_labels_as_text(page, launch, make_rows):
    label, rows = "<img src=x onerror=alert(1)>", make_rows(1200)
    rows[3]["shop"] = label
    process, client = launch("-f", "y ~ x + shop", "--level", "0.8")
    visit(page, client, rows[:2])
    learn(client, rows[2:]).raise_for_status()
    page.wait_for_selector("#shown:has-text('from 1,200 rows')")
    expected = bs.evaluate(bs.Regression("y ~ x + shop"), rows, warm_up=200)
    assert page.inner_text("#coverage") == f"{expected.coverage(0.8):.1%}"
    assert float(page.inner_text("#rmse")) == round(expected.rmse, 4)
    assert page.inner_text("#learn").endswith(" ms")
    assert f"shop[{label}]" in table(page)
    assert band_heights(page, "latest")[0] > 100
    assert page.locator("img").count() == 0
    assert page.problems == []
    assert all(address.startswith(str(client.base_url)) for address in page.requested)

    page.locator("#coefficients td").nth(1).click(click_count=3)
    selected = page.evaluate("getSelection().toString()")
    learn(client, [row | {"y": 9} for row in rows[:100]])
    page.wait_for_selector("#rows:text-is('1,300')")
    assert page.evaluate("getSelection().toString()") == selected != ""
    assert "held still" in page.inner_text("#state.held")
    page.evaluate("getSelection().removeAllRanges()")
    page.wait_for_selector("#state.live")

    process.send_signal(signal.SIGSTOP)
    page.wait_for_selector("#state:has-text('not answering')", timeout=15_000)
    assert "seconds old" in page.inner_text("#age")
    process.send_signal(signal.SIGCONT)
    page.wait_for_selector("#state:text-is('Live')")
    process.kill()
    page.wait_for_selector("#state:has-text('not answering')")


def test_each_key_has_its_own_coefficients_and_the_pool_is_named(page, launch):
    slopes = {"east": 2, "north": -3}
    rows = [row | {"y": slopes[row["shop"]] * row["x"] + row["y"] % 0.1} for row in orders(200)]
    visit(page, launch("-f", "y ~ x", "--by", "shop")[1], rows)
    for shop, slope in slopes.items():
        page.click(f"#keys button:text-is('{shop}')")
        page.wait_for_selector(f"#coefficients:has-text('for shop = {shop}') td")
        assert float(table(page)["x"][0]) == pytest.approx(slope, abs=0.02)
    page.click("#pool")
    page.wait_for_selector("h2:text-is('Coefficients of the pooled model')")


def test_a_slope_is_not_crowded_out_and_huge_figures_fit_a_phone(page, launch):
    rows = [row | {"g": f"g{at % 300}", "y": 1e9 * row["y"]} for at, row in enumerate(orders(900))]
    page.set_viewport_size(PHONE)
    visit(page, launch("-f", "y ~ g + x", "--prior", "flat")[1], rows)
    assert float(table(page)["x"][0]) == pytest.approx(2e9, rel=0.1)
    assert "g[g99]" not in table(page)
    labels = page.locator("#latest text").all_text_contents()
    assert len(set(labels)) == len(labels) > 2
    assert page.evaluate(CLIPPED) == []
    assert page.locator("#figures").bounding_box()["height"] < PHONE["height"] / 2
    page.fill("#find", "g99")
    page.wait_for_selector("#shown:has-text('1 of 301 are shown')")
    assert list(table(page)) == ["name", "g[g99]"]


@pytest.mark.skipif(sys.platform != "linux", reason="Limits another process's files.")
def test_the_alarm_clears_once_a_snapshot_succeeds(page, launch):
    import resource

    constants = {"bayestream._hosts.service.scheduler.SNAPSHOT_SECONDS": 0.2}
    process, client = launch("-f", "y ~ x", constants=constants)
    visit(page, client, orders(9))
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (100, usual[1]))
    assert learn(client, orders(3)).status_code == 503
    page.wait_for_selector("#state:has-text('write to disk failed')")
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, usual)
    page.wait_for_selector("#state:text-is('Live')")
    assert metrics(client)["storage_failing",] == 0


def test_labels_give_the_scale_the_level_and_the_start_beside_alerts_and_held_rows(page, launch):
    options = ("--level", "0.9", "--id", "order", "--alert", "1e-6", "--skip-alerts", "3")
    _, client = launch("-f", "log(y) ~ x", *options)
    learn(client, orders(50))
    predict(client, [{"order": "<b>7</b>", "x": 0}, split(orders(1)[0])[0]])
    visit(page, client, [{"order": "<b>7</b>", "y": 5000}])
    for part in ("#scored", "#latest-caption", "#shown"):
        assert "log(y)" in page.inner_text(part)
    for part in ("#level", "#latest-caption", "#shown"):
        assert "90%" in page.inner_text(part)
    assert "The server started on" in page.inner_text("#since")
    assert (page.inner_text("#held"), page.inner_text("#alert-count")) == ("1", "1")
    (name, cells) = list(table(page, "alerts").items())[1]
    assert name.endswith("order = <b>7</b>")
    assert table(page, "alerts")["row"][0] == "log(y)"
    assert (float(cells[0]), cells[-1]) == (round(np.log(5000), 3), "no")


def test_a_forecaster_has_a_fan_that_widens(page, launch):
    levels = 100 + np.random.default_rng(0).normal(size=60).cumsum()
    days = (np.datetime64("2024-01-01") + np.arange(60)).astype(str)
    rows = [{"day": day, "y": level} for day, level in zip(days, levels, strict=True)]
    visit(page, launch("-f", "y", "--forecaster", "--time", "day")[1], rows)
    outer, inner = band_heights(page, "fan")
    assert outer > inner > 10
    assert "2024-03-24" in page.locator("#fan text").all_text_contents()
    assert page.problems == []


def test_a_yes_or_no_model_has_its_reliability_and_odds_ratios(page, launch):
    rows = [row | {"y": "yes" if row["y"] > 11 else "no"} for row in orders(300)]
    _, client = launch("-f", "y ~ x + shop", "--likelihood", "bernoulli")
    visit(page, client, rows)
    assert page.get_attribute("#reliability .groups", "d").count("M") > 5
    assert page.is_hidden("#coverage-card")
    assert page.evaluate(CLIPPED) == []
    assert "log odds of y = yes" in page.inner_text("#shown")
    expected = client.get("/model").json()["odds_ratios"]
    assert len(expected) > 1
    for name, ratio in expected.items():
        shown = [float(cell.replace(",", "")) for cell in table(page, "ratios")[name]]
        assert shown[0] == pytest.approx(ratio["ratio"], rel=1e-3)
        assert shown[1] < ratio["lower"] < ratio["upper"] < shown[2]
    assert "valid at any time" in page.inner_text("#ratios-caption")
    assert page.problems == []


def test_an_alert_keeps_the_digits_that_set_it_apart(page, launch):
    noise = np.random.default_rng(0).normal(0, 0.1, 60)
    rows = [{"shop": "east", "meter": 101_324 + one} for one in noise]
    _, client = launch("-f", "meter ~ 1", "--by", "shop", "--alert", "1e-6")
    page.set_viewport_size(PHONE)
    visit(page, client, [*rows, {"shop": "east", "meter": 101_347}])
    (_, titles), (name, cells) = table(page, "alerts").items()
    assert (titles[:2], cells[:2]) == (["meter", "predicted"], ["101,347", "101,324"])
    assert name.endswith("shop = east")
    assert page.evaluate(CLIPPED) == []


def test_a_model_that_forgets_says_so(page, launch):
    visit(page, launch("-f", "y ~ x", "--window", "100")[1], orders(5000))
    assert "forgets: it keeps only the latest 100 rows" in page.inner_text("#shown")
    assert "from 5,000" not in page.inner_text("#shown")
    assert "hold for one look" in page.inner_text("#shown")


def test_a_model_that_forgets_nothing_shows_intervals_that_hold_at_any_time(page, launch):
    rows = orders(500)
    visit(page, launch("-f", "y ~ x", "--robust")[1], rows)
    posterior = bs.Regression("y ~ x", robust=True).learn(rows).posterior
    expected = [end[1] for end in posterior.interval(anytime=True)]
    assert list(map(float, table(page)["x"][2:])) == pytest.approx(expected, rel=1e-3)
    assert "valid at any time" in page.inner_text("#shown")


def test_only_keys_that_exist_are_offered_even_after_a_restart(page, launch, path):
    def rows_of(*keys):
        return [row | {"shop": shop, "item": item} for shop, item in keys for row in orders(20)]

    options = "-f", "y ~ x", "--by", "shop", "--by", "item"
    process, client = launch(*options)
    visit(page, client, rows_of(("east", "tea"), ("west", "jam")))
    assert page.locator("#key-list button").all_inner_texts() == ["east / tea", "west / jam"]
    page.click("#key-list button:text-is('west / jam')")
    page.wait_for_selector("#coefficients:has-text('shop = west, item = jam') td")
    process.terminate()
    process.wait()
    path.unlink()
    _, client = launch(*options, "--port", str(client.base_url.port))
    learn(client, rows_of(("west", "tea"), ("east", "jam"))).raise_for_status()
    page.wait_for_selector("#key-list button:text-is('west / tea')")
    page.wait_for_selector("#shown:has-text('from 20 rows')")
    assert "shop = west, item = jam" not in page.inner_text("main")
    assert page.locator("#key-list [aria-pressed=true]").count() == 1


def test_each_plot_says_whose_it_is(page, launch):
    rows = [row | {"y": row["y"] > 11, "shop": "busy"} for row in orders(1143)]
    rows[:40] = [row | {"shop": "quiet"} for row in rows[:40]]
    rows[-3:] = [row | {"shop": "young"} for row in rows[-3:]]
    visit(page, launch("-f", "y ~ x", "--likelihood", "bernoulli", "--by", "shop")[1], rows)
    for shop, caption in [
        ("busy", "The last 997 rows"),
        ("young", "the pooled model usually answers for it"),
        ("quiet", "None of the last 1,000 scored rows was for shop = quiet"),
    ]:
        page.click(f"#keys button:text-is('{shop}')")
        page.wait_for_selector(f"#reliability-caption:has-text('{caption}')")
        assert page.inner_text("#reliability h2") == f"Reliability for shop = {shop}"
    page.click("#pool")
    page.wait_for_selector("h2:text-is('Reliability for all keys')")


def test_a_level_of_a_group_is_found_with_its_effect(page, launch):
    rows = [row | {"store": f"s{at % 300}"} for at, row in enumerate(orders(900))]
    rows = [row | {"y": row["y"] + 5 * (row["store"] == "s2")} for row in rows]
    visit(page, launch("-f", "y ~ x + (1 | store)")[1], rows)
    page.fill("#find", "s2")
    page.wait_for_selector("#effects td")
    name, cells = list(table(page, "effects").items())[1]
    effects = bs.Regression("y ~ x + (1 | store)").learn(rows).posterior.effects("store")
    assert name == "Intercept | store[s2]"
    assert float(cells[0]) == pytest.approx(effects.set_index("level")["mean"]["s2"], rel=0.01)


def test_learning_goes_on_while_the_page_studies_the_model(serving, monkeypatch):
    is_studying, may_finish, summary = threading.Event(), threading.Event(), interface.summary

    def slow_summary(model, level, **others):
        is_studying.set()
        assert may_finish.wait(60)
        return summary(model, level, **others)

    monkeypatch.setattr(interface, "summary", slow_summary)
    with serving() as client:
        learn(client, orders(20))
        assert client.get("/page.json").json()["model"]["shown"] is None
        assert is_studying.is_set()
        assert learn(client, orders(20)).json()["rows"] == 40
        may_finish.set()
        while (
            not (shown := client.get("/page.json").json()["model"]["shown"]) or shown["rows"] < 40
        ):
            assert shown is None or shown["rows"] == 20


def test_the_page_asks_for_the_token(page, launch):
    _, client = launch("-f", "y ~ x", "--adaptive", token="s3cret")
    client.get("/model", headers={"Authorization": "Bearer s3cret"}).raise_for_status()
    page.goto(str(client.base_url))
    for token, state in [("wrong", "That token was refused"), ("s3cret", "Live")]:
        page.fill("#token", token)
        page.click("#login button")
        page.wait_for_selector(f"#state:text-is('{state}')")
    assert page.inner_text("h1") == "y ~ x"


def test_another_page_in_the_browser_cannot_teach_it(page, launch, make_rows, tmp_path):
    attempts = """([url, body]) => Promise.allSettled([
        fetch(url, {method: "POST", body, mode: "no-cors"}),
        fetch(url, {method: "POST", body: new Blob([body]), mode: "no-cors"}),
        fetch(url, {method: "POST", body, headers: {"Content-Type": "application/json"}}),
    ])"""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        _, client = launch("-f", "y ~ x")
        page.goto(f"http://127.0.0.1:{other.server_port}/")
        page.evaluate(attempts, [f"{client.base_url}/learn", json.dumps({"rows": make_rows(3)})])
        other.shutdown()
    assert client.get("/model").json()["rows"] == 0
    assert 'seconds_count{route="/learn",status="403"} 3' in client.get("/metrics").text
