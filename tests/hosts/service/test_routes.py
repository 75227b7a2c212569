"""What each route answers, and what it refuses."""

import json

import numpy as np
import pytest
from hosts.service.calls import learn, metrics
from numpy.testing import assert_allclose

import bayestream as bs

JSON = {"Content-Type": "application/json"}


def test_answers_are_the_library_s(serving, make_rows):
    rows, expected = make_rows(60), bs.Regression("y ~ x + shop", prior="flat")
    rows[7]["y"] = None
    with serving(expected, weight="count") as client:
        assert learn(client, rows).json() == {"learned": 59, "skipped": 1, "rows": 59}
        expected.learn(rows, weight="count")
        for asked, query, level in [(rows[:1], "", 0.8), (rows[:5], "?level=0.5", 0.5)]:
            found = client.post(f"/predict{query}", json={"rows": asked}).json()["predictions"]
            table = expected.predict(asked).table(level)
            assert found == [pytest.approx(row) for row in table.to_dict("records")]
        described = client.get("/model?level=0.6").json()
    assert (described["rows"], described["skipped"]) == (59, 1)
    lower = [one["lower"] for one in described["coefficients"].values()]
    assert_allclose(lower, expected.posterior.interval(0.6)[0])


@pytest.mark.parametrize("copies", [0, 1, 2])
def test_what_is_not_finite_is_null(client, copies):
    def predict(row):
        return client.post("/predict", json={"rows": [row] * copies}).json()["predictions"]

    assert predict({"x": 1}) == [{"mean": 0, "std": None, "lower": None, "upper": None}] * copies
    assert predict({"x": None}) == [dict.fromkeys(["mean", "std", "lower", "upper"])] * copies
    assert learn(client, []).json() == {"learned": 0, "skipped": 0, "rows": 0}


@pytest.mark.parametrize("route", ["/learn", "/predict"])
@pytest.mark.parametrize(
    ("bad", "column"),
    [
        ('{"x": "oops", "y": 1}', "x"),
        ('{"x": Infinity, "y": 1}', "x"),
        ('{"x": 1e999, "y": 1}', "x"),
        ('{"x": 1' + "0" * 400 + ', "y": 1}', "x"),
        ('{"x": [1], "y": 1}', "x"),
        ('{"y": 1}', "x"),
        ("[1, 2]", None),
    ],
)
def test_a_bad_row_is_named_and_its_batch_is_not_learned(client, make_rows, route, bad, column):
    learn(client, make_rows(5))
    before = client.get("/model").json()
    for row, good in enumerate(["", '{"x": 1, "y": 2}, ']):
        answer = client.post(route, content=f'{{"rows": [{good}{bad}]}}', headers=JSON)
        assert answer.status_code == 422
        assert answer.json()["column"] == column
        assert not row or (answer.json()["row"], "row 1" in answer.json()["detail"]) == (1, True)
    assert client.get("/model").json() == before


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b'{"rows": [',
        b"[]",
        b'{"x": 1, "y": 2}',
        b'{"rows": {"x": [1]}}',
        b'{"rows": [], "weights": []}',
        b'{"rows": [{"x": "\xff"}]}',
        b'{"rows": [{"x": "\\ud800"}]}',
        pytest.param(b'{"rows": [{"x": ' + b"[" * 100_000, id="deep"),
    ],
)
def test_a_malformed_body_is_told_the_right_shape(client, body):
    answer = client.post("/learn", content=body, headers=JSON)
    assert answer.status_code == 422
    assert '{"rows": [' in answer.json()["detail"]


@pytest.mark.parametrize("query", ["level=95", "level=0", "level=nan", "level=high", "weight=w"])
def test_a_wrong_or_unknown_parameter_is_refused(client, query):
    assert client.get(f"/model?{query}").status_code == 422
    for route in ("/learn", "/predict"):
        assert client.post(f"{route}?{query}", json={"rows": []}).status_code == 422


def test_too_many_rows_are_refused(client):
    assert client.post("/predict", json={"rows": [{}] * 200_001}).status_code == 413


def test_a_byte_order_mark_is_passed_over(client):
    body = '{"rows": [{"x": 1, "y": 2}]}'.encode("utf-8-sig")
    assert client.post("/learn", content=body, headers=JSON).json()["learned"] == 1


def test_a_key_counts_its_rows_once_and_fits_no_others(serving, make_rows):
    rows = make_rows(9)
    with serving() as client:
        assert learn(client, [{"x": "oops", "y": 1}, *rows[:3]], "a").status_code == 422
        first = learn(client, rows[:3], "a")
        learn(client, rows[3:6], "b")
    with serving() as client:
        respelt = json.dumps({"rows": rows[:3]}, sort_keys=True, indent=1)
        retry = client.post("/learn", content=respelt, headers=JSON | {"Idempotency-Key": "a"})
        assert retry.json() == first.json() == {"learned": 3, "skipped": 0, "rows": 3}
        assert "idempotent-replayed" in set(retry.headers) - set(first.headers)
        assert learn(client, rows[6:], "a").status_code == 409
        assert {learn(client, rows, key).status_code for key in ("", "k" * 256)} == {400}
        assert client.get("/model").json()["rows"] == 6


def test_a_key_is_the_same_in_quotes(client, make_rows):
    learn(client, make_rows(3), '"a \\"b\\""')
    assert learn(client, make_rows(3), 'a "b"').json()["rows"] == 3
    assert learn(client, make_rows(4), 'a "b"').status_code == 409


def test_health_answers_head_too(client):
    answer = client.head("/health")
    assert (answer.status_code, answer.content) == (200, b"")


def test_metrics_score_the_latest_predictions_made_before_learning(client, make_rows):
    rows = make_rows(1300)
    for start in range(0, 1300, 260):
        learn(client, rows[start : start + 260], str(start))
    learn(client, rows[:260], "0")
    client.post("/predict", json={"rows": rows[:7]})
    client.get("/no/such/route")
    expected, found = bs.evaluate(bs.Regression("y ~ x"), rows, warm_up=300), metrics(client)
    assert found["recent_rmse",] == pytest.approx(expected.rmse)
    assert found["recent_coverage",] == pytest.approx(expected.coverage(0.8))
    assert (found["rows_learned_total",], found["rows_predicted_total",]) == (1300, 7)
    assert found["request_duration_seconds_count", "/learn", "200"] == 6
    assert found["request_duration_seconds_count", "other", "404"] == 1


@pytest.mark.parametrize("rules", [{}, {"id": "order"}])
def test_recent_coverage_of_counts_is_that_of_evaluate(serving, rules):
    counts = np.random.default_rng(0).poisson(0.7, 300).tolist()
    rows = [{"order": order, "y": count} for order, count in enumerate(counts)]
    known = bs.GLM("y ~ 1", likelihood="poisson").learn(rows[:200])
    expected = bs.evaluate(known, rows[200:], delay=100 if rules else 0).coverage(0.8)
    with serving(known, **rules) as client:
        if rules:
            client.post("/predict", json={"rows": [{"order": one} for one in range(200, 300)]})
        learn(client, rows[200:]).raise_for_status()
        assert metrics(client)["recent_coverage",] == pytest.approx(expected, abs=1e-3)


def test_metrics_claim_no_score_before_any_row(client):
    assert np.isnan(metrics(client)["recent_coverage",])


def test_the_openapi_document_describes_every_route(client):
    paths = client.get("/openapi.json").json()["paths"]
    assert set(paths) == {"/", "/health", "/learn", "/metrics", "/model", "/predict"}
    learning = paths["/learn"]["post"]
    assert learning["requestBody"]["content"]["application/json"]["schema"]["required"] == ["rows"]
    assert [one["name"] for one in learning["parameters"]] == ["Idempotency-Key"]
    assert {"200", "401", "403", "409", "413", "422", "503"} < set(learning["responses"])
    assert "security" in learning
    assert "security" not in paths["/health"]["get"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Type": "text/plain; application/json"}, 415),
        ({"Content-Type": "application/x-www-form-urlencoded"}, 415),
        ({"Origin": "https://site.example"}, 403),
        ({"Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "site.example:8000", "Origin": "http://site.example:8000"}, 403),
        ({"Host": "127.0.0.1.site.example"}, 403),
        ({"Host": "["}, 403),
        ({"Origin": "http://localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Content-Type": "Application/JSON; charset=utf-8"}, 200),
    ],
)
def test_only_the_user_s_own_programs_can_teach_it(client, make_rows, headers, status):
    assert learn(client, make_rows(1), **headers).status_code == status
    assert client.get("/model").json()["rows"] == (status == 200)


def test_a_rebound_name_cannot_read_either(client):
    assert client.get("/model", headers={"Host": "site.example"}).status_code == 403


def test_a_token_guards_all_that_tells_of_the_model(serving, make_rows):
    with serving(token="s3cret") as client:
        for wrong in ("", "Bearer", "Bearer s3cre", "Basic s3cret"):
            assert learn(client, make_rows(1), Authorization=wrong).status_code == 401
        for route in ("/model", "/metrics", "/page.json"):
            assert client.get(route).headers["www-authenticate"] == "Bearer"
        assert client.get("/health").status_code == 200
        answer = learn(client, make_rows(1), Authorization="bearer s3cret", Host="models.example")
        assert answer.json()["rows"] == 1


@pytest.mark.parametrize("rules", [{}, {"id": "order"}])
def test_the_log_names_a_mistyped_label_and_a_missing_input(serving, make_rows, caplog, rules):
    with serving(bs.Regression("y ~ x + shop").learn(make_rows(30)), **rules) as client:
        for _ in range(2):
            client.post("/predict", json={"rows": [{"x": 1, "shop": "North", "order": 1}]})
            learn(client, [{"x": None, "shop": "east", "y": 1}])
    assert caplog.text.count("has not seen 'North'") == caplog.text.count("no value in 'x'") == 1


def test_a_bare_row_is_told_what_to_be_put_in(client):
    assert "one row in a list" in client.post("/predict", json={"x": 1}).json()["detail"]
