"""What the service says for each kind of model, and in each form that can be asked for."""

import numpy as np
import pandas as pd
import pytest
from hosts.orders import FIELDS, orders
from hosts.service.calls import learn, predict
from models.textbook.model import Textbook
from numpy.testing import assert_allclose

import bayestream as bs
from bayestream._hosts.outputs import Outputs

MONTHS = [
    {"month": f"{2020 + at // 12}-{1 + at % 12:02}-01", "shop": shop, "y": size * (9 + at % 12)}
    for at in range(36)
    for shop, size in (("east", 1), ("north", 50))
]


@pytest.mark.parametrize(
    "new",
    [
        lambda: Textbook("y ~ x + shop"),
        lambda: bs.Regression("y ~ s(x) + (1 | shop)"),
        lambda: bs.GLM("y ~ x", likelihood="student", noise="~ shop"),
    ],
    ids=["textbook", "smooth and groups", "noise"],
)
def test_every_route_takes_a_model_by_its_description(serving, new):
    rows, expected = orders(60), new()
    with serving(new()) as client:
        learn(client, rows).raise_for_status()
    expected.predict_then_learn(rows)
    with serving() as client:
        for count in (1, 3):
            found = pd.DataFrame(predict(client, rows[:count]))
            assert_allclose(found, expected.predict(rows[:count]).table(0.8), rtol=0.05)
        assert "Intercept" in client.get("/model").json()["coefficients"]
        assert client.get("/page.json").json()["model"]["rows"] == 60


@pytest.mark.parametrize("count", [1, 4])
def test_a_request_may_ask_for_quantiles_and_the_original_scale(serving, count):
    model, rows = bs.Regression("log(y) ~ x", prior="flat").learn(orders(40)), orders(count)
    logs = model.predict(rows)
    with serving(model, outputs=Outputs(quantiles=(0.1,), original_scale=True)) as client:
        usual = pd.DataFrame(predict(client, rows))
        asked = predict(client, rows, "?quantile=0.5&quantile=0.975&original_scale=false")
        for query in ("quantile=90", "original_scale=perhaps"):
            assert client.post(f"/predict?{query}", json={"rows": rows}).status_code == 422
    assert_allclose(usual["q10"], np.exp(logs.quantile(0.1)))
    assert list(asked[0]) == [*FIELDS, "q50", "q97_5"]
    assert_allclose(pd.DataFrame(asked)["q97_5"], logs.quantile(0.975))


@pytest.mark.parametrize("count", [1, 4])
def test_a_risk_comes_with_the_interval_of_the_risk_itself(serving, count):
    rows = [row | {"y": row["y"] + at % 5 > 14} for at, row in enumerate(orders(200))]
    model = bs.GLM("y ~ x", likelihood="bernoulli").learn(rows)
    with serving(model) as client:
        found = pd.DataFrame(predict(client, rows[:count]))
        refused = learn(client, [rows[0], rows[1] | {"y": 2}])
    assert_allclose(found, model.predict(rows[:count], noise=False).table(0.8), atol=0.01)
    assert (refused.status_code, refused.json()["row"]) == (422, 1)


def test_forecasts_follow_the_rows_as_they_are_learned(serving):
    def new():
        return bs.PerKey(bs.Forecaster("y", time="month", every="1mo"), "shop")

    with serving(new()) as client:
        assert "no rows" in client.get("/forecast?horizon=2").json()["detail"]
        for part in (MONTHS[:50], MONTHS[50:]):
            learn(client, part).raise_for_status()
        found = client.get("/forecast?horizon=3&quantile=0.9").json()["forecasts"]
        one = client.get("/forecast?horizon=3&quantile=0.9&key=north").json()["forecasts"]
        queries = ["", "horizon=0", "horizon=999999999", "horizon=1&key=west", "horizon=1&steps=2"]
        statuses = [client.get(f"/forecast?{query}").status_code for query in queries]
        assert learn(client, MONTHS[-1:]).status_code == 422
        assert "/forecast" in client.get("/openapi.json").json()["paths"]
    expected = new().learn(MONTHS).forecast(3, 0.8, quantiles=[0.9])
    assert list(found[0]) == list(expected)
    assert [row["month"][:10] for row in one] == ["2023-01-01", "2023-02-01", "2023-03-01"]
    assert_allclose(pd.DataFrame(found)[[*FIELDS, "q90"]], expected[[*FIELDS, "q90"]])
    assert_allclose(pd.DataFrame(one)[FIELDS], expected[FIELDS][expected.shop == "north"])
    assert statuses == [422, 422, 422, 404, 422]


def test_a_forecast_that_needs_inputs_is_sent_to_predict(serving):
    rows = [{"day": day, "price": day % 3, "y": 50 - day % 3} for day in range(20)]
    with serving(bs.Forecaster("y ~ price", time="day").learn(rows)) as client:
        assert "future values of price" in client.get("/forecast?horizon=2").json()["detail"]
        assert predict(client, [{"day": 22, "price": 1}])[0]["mean"] == pytest.approx(49, abs=1)


def test_another_model_has_no_forecasts(client):
    answer = client.get("/forecast?horizon=2")
    assert answer.status_code == 404
    assert "--forecaster" in answer.json()["detail"]


def test_an_answer_that_would_be_too_large_is_refused(serving):
    rows = [{"k": key, "t": step, "y": step} for key in range(100) for step in range(3)]
    quantiles = "&".join(f"quantile={q / 101}" for q in range(1, 101))
    with serving(bs.PerKey(bs.Forecaster("y", time="t"), "k").learn(rows)) as client:
        answer = client.get(f"/forecast?horizon=2000&{quantiles}")
        assert (answer.status_code, "fewer quantiles" in answer.text) == (422, True)
        many = client.post(f"/predict?{quantiles}", json={"rows": [{"k": 1, "t": 9}] * 20_000})
        assert (many.status_code, "fewer quantiles" in many.text) == (422, True)


@pytest.mark.parametrize("options", [(), ("--id", "order")])
def test_clusters_survive_a_kill(launch, make_rows, options):
    rows = [row | {"user": at % 20, "order": at} for at, row in enumerate(make_rows(200))]
    process, client = launch("-f", "y ~ x", "--cluster", "user", *options)
    client.post("/predict", json={"rows": [{"x": 1}]}).raise_for_status()
    client.post("/learn", json={"rows": rows[:120]}).raise_for_status()
    process.kill()
    process.wait()
    _, client = launch(*options)
    client.post("/learn", json={"rows": rows[120:]}).raise_for_status()
    expected = bs.Regression("y ~ x", cluster="user").learn(rows).posterior.std[1]
    assert client.get("/model").json()["coefficients"]["x"]["std"] == pytest.approx(expected)
