"""Opens pages in Chromium, uses them as a reader would, and compares what is on screen with --json."""

import importlib
import json
import os
import resource
import shutil
import signal
import stat

import pytest
from harness import JOBS, WHYOOM, execute, ledger, line_of, record, report, simulator_only

pytest_plugins = ["viewer_fixtures"]
MARKUP = "=1+1</script></pre><img src=x onerror=alert(1)><script>alert(2)</script><!--\x1b[31m'\"&amp;"
TORCH_LOG = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 15.77 GiB "
    "of which 1.02 GiB is free. Including non-PyTorch memory, this process has 14.75 GiB memory in use. Of the "
    "allocated memory 14.10 GiB is allocated by PyTorch, and 120.00 MiB is reserved by PyTorch but unallocated.\n"
)


@pytest.fixture(scope="module")
def browser(web_tools):
    with importlib.import_module("playwright.sync_api").sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield chromium
        chromium.close()


@pytest.fixture
def show(browser, tmp_path):
    """Writes a page and opens it. No page may log an error, open a dialog or ask for anything."""
    context = browser.new_context(viewport={"width": 1366, "height": 768})
    context.set_default_timeout(120_000)
    trouble = []

    def open_page(*arguments, command="report"):
        file = tmp_path / "page.html"
        result = execute(WHYOOM, command, *arguments, "--html", file)
        assert result.returncode == 0, result.stderr
        page = context.new_page()
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", trouble.append)
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url == file.as_uri() or trouble.append(request.url))
        page.goto(file.as_uri())
        page.locator("main").wait_for()
        assert not page.evaluate("document.documentElement.scrollWidth > innerWidth")
        assert not {"undefined", "NaN", "null", "false"} & set(page.inner_text("body").split())
        return page

    yield open_page
    context.close()
    assert trouble == []


def values(page, selector):
    return page.eval_on_selector_all(f"{selector} data", "found => found.map(data => Number(data.value))")


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def check_moment(page, *inputs):
    """Everything on screen is what the command line gives for the options that the page names."""
    result = report(*inputs, *page.inner_text(".option").split())
    (device,) = (device for device in result["devices"] if device["device"] == result["moment"]["device"])
    rows = dict(zip(texts(page, "#ledger th"), values(page, "#ledger"), strict=True))
    assert rows == {name: size for name, size in ledger(device).items() if size or name == "free"}
    current = device["current"]
    assert values(page, "#timeline .figures")[:2] == [current["requested_bytes"], current["reserved_bytes"]]
    holders = list(zip(texts(page, "#holders td.name"), values(page, "#holders tbody"), strict=True))
    assert holders == [(holder["name"], holder["bytes"]) for holder in result["holders"][:8]]
    assert values(page, "#flame .readout") == [sum(holder["bytes"] for holder in result["holders"])]
    return result


def canvas_box(page):
    page.locator("#timeline canvas").scroll_into_view_if_needed()
    box = page.locator("#timeline canvas").bounding_box()
    return lambda share: (box["x"] + 58 + (box["width"] - 66) * share, box["y"] + box["height"] / 2)


def picture(page, card):
    return page.eval_on_selector(f"#{card} canvas", "canvas => canvas.toDataURL()")


@simulator_only
def test_a_leak_by_mouse(show, leak):
    page = show(leak)
    result = check_moment(page, leak)
    assert result["moment"]["at"] == "failure"
    text = execute(WHYOOM, "report", leak).stdout
    assert page.inner_text("h1") == text.splitlines()[0]
    assert result["verdict"]["summary"] in page.inner_text("#verdict")
    assert all(f" {size} " in text for size in texts(page, "#ledger data"))
    assert page.locator("#ledger").bounding_box()["y"] < page.locator("#timeline").bounding_box()["y"] < 768

    page.get_by_role("button", name="Events").click()
    at, whole = canvas_box(page), picture(page, "timeline")
    page.mouse.move(*at(0.3))
    page.mouse.down()
    page.mouse.move(*at(0.6))
    page.mouse.up()
    first, last = (int(end.replace(",", "")) for end in page.inner_text(".range").split(" to "))
    assert (last - first) / result["trace"]["events"] == pytest.approx(0.3, abs=0.1)
    assert picture(page, "timeline") != whole
    times = set()
    for share in (0.1, 0.5, 0.9):
        page.mouse.click(*at(share))
        times.add(check_moment(page, leak)["moment"]["time"])
    assert len(times) == 3
    for name in ("Peak", "End", "Failure"):
        page.get_by_role("button", name=name, exact=True).click()
        assert check_moment(page, leak)["moment"]["at"] == name.lower()

    page.get_by_role("button", name="Categories").click()
    assert "parameters" in page.inner_text("#timeline .legend")
    page.get_by_label("Search frames").fill("PREDICTIONS.append")
    assert values(page, ".matched") == [result["holders"][0]["bytes"]]
    assert page.locator("#flame .match").count() == 1
    assert page.locator("#flame button.frame-native").count() == 0
    page.get_by_label("Fold framework frames").uncheck()
    assert page.locator("#flame button.frame-native").count() > 0

    page.get_by_role("button", name="Blocks", exact=True).click()
    assert texts(page, "#holders td.name")[0] == max(result["holders"], key=lambda holder: holder["count"])["name"]
    page.get_by_label("Filter holders").fill("softmax(-1)")
    page.locator("#holders .opens").click()
    assert "float32 [16, 128, 8192]" in page.inner_text("#holders .details")


@simulator_only
def test_a_leak_by_keyboard_in_the_dark(show, leak):
    page = show(leak, "--at", "peak")
    light = picture(page, "timeline")
    page.emulate_media(color_scheme="dark")
    page.locator("html.dark").wait_for()
    assert picture(page, "timeline") != light
    assert check_moment(page, leak)["moment"]["at"] == "peak"

    for _ in range(20):
        if not page.evaluate("document.activeElement.matches('#timeline canvas')"):
            page.keyboard.press("Tab")
    for key in ("+", "ArrowLeft", "ArrowLeft", "ArrowLeft"):
        page.keyboard.press(key)
    assert " to " in page.inner_text(".range")
    assert check_moment(page, leak)["moment"]["at"] == "time"
    page.keyboard.press("0")
    assert page.inner_text(".range") == ""

    page.locator("#flame button[tabindex='0']").focus()
    for key in ("ArrowDown", "Enter"):
        page.keyboard.press(key)
    assert "leak.py" in page.inner_text("#flame .readout")
    page.locator("#map canvas").press("ArrowRight")
    assert "in a segment of" in page.inner_text("#map .tip")


@simulator_only
def test_the_failed_request_is_to_scale_beside_the_largest_hole(show, tmp_path, torch):
    job = JOBS / "torch_scenarios.py"
    traces = record(tmp_path, torch, job, "fragmentation", simulator=("--memory", "4G"), status=1).folder
    page = show(traces)
    result = check_moment(page, traces)
    request, hole = result["failure"]["requested_bytes"], result["devices"][0]["fragmentation"]["largest_hole_bytes"]
    assert values(page, ".comparison")[:2] == [request, hole]
    widths = page.eval_on_selector_all(
        ".comparison .bar i", "bars => bars.map(bar => bar.getBoundingClientRect().width)"
    )
    assert widths[0] / widths[1] == pytest.approx(request / hole, rel=0.01)
    page.locator("#map canvas").press("ArrowRight")
    assert "pins a hole" in page.inner_text("#map .tip")
    assert f"{job.name}:{line_of(job, 'pins')}" in page.inner_text("#map .tip")
    trials = result["remedies"]["trials"]
    assert values(page, "#whatif") == [trial["peak_reserved_bytes"] for trial in trials]


@pytest.mark.parametrize("case", ["leak", "fragmentation", "healthy"])
def test_snapshots_from_real_hardware(show, cases, case):
    inputs = [path for path in (cases / "h100" / f"{case}.{kind}" for kind in ("pickle.xz", "log")) if path.exists()]
    page = show(*inputs)
    check_moment(page, *inputs)
    page.mouse.click(*canvas_box(page)(0.5))
    assert check_moment(page, *inputs)["moment"]["at"] == "time"


def test_a_log_shows_only_what_it_can(show, tmp_path):
    log = tmp_path / "job.log"
    log.write_text(TORCH_LOG)
    page = show(log)
    result = report(log)
    assert result["verdict"]["summary"] in page.inner_text("#verdict")
    assert values(page, "#ledger") == [size for size in ledger(result["devices"][0]).values() if size]
    assert page.locator("#timeline, #flame, #map").count() == 0
    result = execute(WHYOOM, "export", log, "--format", "pprof", "-o", tmp_path / "profile")
    assert (result.returncode, "shows no blocks" in result.stderr) == (2, True)


def test_real_logs_and_a_gpu_core(show, cases):
    for path in (cases / "h100" / "jax_fragmentation.log", cases / "h100" / "stale_pointer.nvcudmp"):
        page = show(path)
        assert execute(WHYOOM, "report", path).stdout.splitlines()[0] in page.inner_text("#verdict")
        assert page.locator("#timeline").count() == 0


def test_a_spike_of_one_microsecond_is_drawn_and_can_be_picked(show, synthetic, tmp_path):
    trace = tmp_path / "long.whyoom"
    synthetic.write(trace, synthetic.Run(steps=500, blocks=500, sites=50))
    page = show(trace)
    height, column = page.eval_on_selector(
        "#timeline canvas",
        """(canvas, colour) => {
            const {data, width, height} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
            const columns = new Array(width).fill(0);
            const colourAt = at => `rgb(${data.slice(4 * at, 4 * at + 3).join(", ")})`;
            for (let at = 0; at < width * height; at++) columns[at % width] += colourAt(at) === colour;
            const tallest = Math.max(...columns);
            return [tallest / (height - 62), columns.indexOf(tallest)];
        }""",
        page.eval_on_selector(
            "#timeline .legend span:has-text('model.py:2') i", "swatch => getComputedStyle(swatch).backgroundColor"
        ),
    )
    assert height == pytest.approx(synthetic.SPIKE / synthetic.CARD, abs=0.06)
    page.locator("#timeline canvas").click(position={"x": column + 3, "y": 150})
    assert check_moment(page, trace)["holders"][0]["bytes"] == synthetic.SPIKE


def test_a_run_whose_oldest_events_are_gone(show, thinned):
    page = show(thinned)
    assert check_moment(page, thinned)["moment"]["at"] == "peak"
    page.mouse.click(*canvas_box(page)(0.95))
    assert check_moment(page, thinned)["moment"]["at"] == "time"


def test_markup_stays_text(show, synthetic, tmp_path):
    trace = tmp_path / "<b>.whyoom"
    synthetic.write(trace, synthetic.Run(steps=20, blocks=20, sites=8, name=MARKUP))
    page = show(trace)
    page.locator("#holders .opens").first.click()
    page.locator("#map canvas").press("ArrowRight")
    page.mouse.move(*canvas_box(page)(0.5))
    for card in ("verdict", "holders", "flame", "map", "about"):
        assert MARKUP in page.text_content(f"#{card}"), card
    assert page.locator("img, script").count() == 0
    written = (tmp_path / "page.html").read_text()
    assert "<img" not in written and "\x1b" not in written and written.count("<script") == 2
    assert "default-src 'none'" in written and "unsafe" not in written[: written.index("<style>")]


def test_many_ranks_make_a_small_page(show, synthetic, tmp_path, matrix):
    count, folder = 1024 if matrix else 64, tmp_path / "traces"
    folder.mkdir()
    for rank in range(count):
        run = synthetic.Run(steps=16, blocks=10 + rank % 7, sites=5, rank=rank, fails=rank == 37)
        synthetic.write(folder / f"host.rank{rank}.whyoom", run)
    page = show(folder)
    assert (tmp_path / "page.html").stat().st_size < 500_000
    assert page.locator(".strip i").count() == count
    assert page.eval_on_selector(".strip .alarm", "bar => bar.title").startswith("rank 37:")
    median = check_moment(page, folder)["ranks"]["median"]["rank"]
    page.get_by_label("Rank", exact=True).select_option(label=f"Rank {median}")
    assert check_moment(page, folder)["process"]["rank"] == median


@simulator_only
def test_each_gpu_has_its_own_view(show, tmp_path, torch):
    code = "import torch; kept = [torch.empty(n << 24, dtype=torch.uint8, device=f'cuda:{n - 1}') for n in (1, 2)]"
    traces = record(tmp_path, torch, "-c", code, simulator=("--gpus", "2", "--memory", "2G")).folder
    page = show(traces)
    assert check_moment(page, traces)["holders"][0]["bytes"] == 2 << 24
    page.get_by_label("Device").select_option(index=0)
    assert check_moment(page, traces)["holders"][0]["bytes"] == 1 << 24


def test_the_page_of_a_diff(show, synthetic, tmp_path):
    a, b = tmp_path / "a.whyoom", tmp_path / "b.whyoom"
    synthetic.write(a, synthetic.Run(steps=20, blocks=20, sites=8, fails=False))
    synthetic.write(b, synthetic.Run(steps=20, blocks=90, sites=8, fails=False))
    page = show(a, b, command="diff")
    diff = json.loads(execute(WHYOOM, "diff", a, b, "--json").stdout)
    assert page.inner_text("h1") == diff["summary"]
    assert values(page, "#lines tbody tr:first-child") == [
        diff["lines"][0][f"{key}_bytes"] for key in ("a", "b", "delta")
    ]
    assert page.locator("canvas").count() == 2


def test_an_output_never_destroys_anything(synthetic, tmp_path):
    trace, other, log, page = (tmp_path / name for name in ("a.whyoom", "b.whyoom", "job.log", "page.html"))
    for path in (trace, other):
        synthetic.write(path, synthetic.Run(steps=20, blocks=20, sites=8))
    log.write_text(TORCH_LOG)
    (tmp_path / "link").symlink_to(log)
    page.write_text("the last page")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    def refused(*arguments, **options):
        result = execute(WHYOOM, *arguments, **options)
        assert result.returncode == 2
        assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
        return result.stderr

    def fill_the_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    assert "is an input" in refused("report", log, "--html", tmp_path / "link")
    with log.open() as redirected:
        assert "is an input" in refused("report", "-", "--html", log, stdin=redirected)
    assert "is a trace" in refused("report", "--html", other, trace)
    assert "is a trace" in refused("export", tmp_path, "--format", "csv", "-o", other)
    assert "No such file" in refused("report", trace, "--html", tmp_path / "missing" / "page.html")
    assert "Is a directory" in refused("report", trace, "--html", tmp_path)
    assert "--at" in refused("report", trace, "--at", "noon", "--html", page)
    assert "too large" in refused("report", trace, "--html", page, preexec_fn=fill_the_disk)

    assert execute(WHYOOM, "report", trace, "--html", page).returncode == 0
    assert stat.S_IMODE(os.stat(page).st_mode) == 0o600
    assert execute(WHYOOM, "report", trace, "--html", "-").stdout == page.read_text()
