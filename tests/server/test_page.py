"""The page, driven in headless Chromium."""

import json
import shutil
from contextlib import ExitStack
from urllib.parse import urlsplit

import msgspec
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from mmsgg import formats, masks
from mmsgg.graph import Entity, Relation, SceneGraph
from mmsgg.inference.search import ImageIndex
from mmsgg.server import labelling
from tests.helpers.serving import ONNX, WIDE, in_process, in_thread

pytestmark = pytest.mark.slow
expect.set_options(timeout=30_000)

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
QUIET = "gpu quic background-networking component-update sync"
MARKUP = '<img src=x onerror="alert(1)">'
# The tiny model's own boxes are all but equal, so the tests of editing get this draft.
DRAFT = SceneGraph(
    entities=[
        Entity("person", (100, 20, 200, 220), 0.9),
        Entity("horse", (40, 120, 360, 290), 0.8),
        Entity("hat", (130, 20, 170, 50), 0.7),
    ],
    relations=[Relation(0, 1, "ride", 0.6), Relation(0, 2, "wear", 0.5)],
)


@pytest.fixture(scope="module")
def browser():
    if not (path := next(filter(None, map(shutil.which, BROWSERS)), None)):
        pytest.skip("there is no Chromium on PATH")
    flags = ["--no-first-run", *(f"--disable-{name}" for name in QUIET.split())]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=flags)


@pytest.fixture
def tab(browser):
    """Opens an address. A script error, an alert or a request to anywhere else fails the test."""
    context, faults = browser.new_context(viewport={"width": 1280, "height": 720}), []

    def open_tab(address):
        page, own = context.new_page(), (f"http://{urlsplit(address).netloc}/", "blob:")
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda d: d.accept() if d.type == "beforeunload" else faults.append(d))
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request))
        page.goto(address)
        return page

    yield open_tab
    context.close()
    assert faults == []


@pytest.fixture
def serve(app_of):
    with ExitStack() as stack:
        yield lambda *folder: stack.enter_context(in_thread(app_of(*folder)))


@pytest.fixture
def page(folder, serve, tab, monkeypatch):
    """The Label view of a.png, with its five suggestions."""
    monkeypatch.setattr(labelling, "_draft", lambda *_: DRAFT)
    page = tab(serve(folder))
    expect(page.locator(".row.suggested")).to_have_count(5)
    return page


def press(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def answer(page, text):
    page.locator("#picker-text").fill(text)
    press(page, "Enter")


def at(page, x, y):
    """The screen position of a pixel of a 400x300 image."""
    image = page.locator("#label-stage > img").bounding_box()
    return image["x"] + x * image["width"] / 400, image["y"] + y * image["height"] / 300


def drag(page, x1, y1, x2, y2):
    page.mouse.move(*at(page, x1, y1))
    page.mouse.down()
    page.mouse.move(*at(page, x2, y2), steps=2)
    page.mouse.up()


@pytest.fixture
def saved(stored):
    """The first record's boxes and triplets, once the page has nothing left to send."""

    def read(page, key="unfinished_images"):
        expect(page.locator("#saved")).to_have_text("Saved")
        record = stored()[key][0]
        names = [entity["label"] for entity in record["entities"]]
        triplets = [
            f"{names[r['subject']]} {r['predicate']} {names[r['object']]}"
            for r in record["relations"]
        ]
        return {entity["label"]: entity["bbox"] for entity in record["entities"]}, triplets

    return read


def test_try_draws_lights_filters_and_downloads(serve, tab, infer):
    page, (graph,) = tab(serve()), infer(WIDE)
    expect(page.locator("#drop")).to_be_visible()
    paste = """(bytes) => {
        const clipboardData = new DataTransfer();
        clipboardData.items.add(new File([new Uint8Array(bytes)], "wide.png"));
        dispatchEvent(new ClipboardEvent("paste", {clipboardData}));
    }"""
    page.evaluate(paste, list(WIDE.read_bytes()))
    expect(page.locator(".edge")).to_have_count(len(graph.relations))
    page.locator(".edge .predicate").first.hover()
    ends = {f"e{graph.relations[0].subject}", f"e{graph.relations[0].object}"}
    for lit in ".node.lit", ".thing.lit":
        assert {each.get_attribute("data-id") for each in page.locator(lit).all()} == ends

    wanted = infer.vocabulary.predicates[-1]
    page.get_by_label("Predicates", exact=True).fill(wanted)
    (filtered,) = infer(WIDE, predicates=[wanted])
    expect(page.locator(".edge text")).to_have_text([wanted] * len(filtered.relations))
    with page.expect_download() as record:
        page.get_by_text("Download graph").click()
    assert (
        json.loads(record.value.path().read_bytes())["relations"] == filtered.to_dict()["relations"]
    )
    with page.expect_download() as drawing:
        page.get_by_text("Download drawing").click()
    assert Image.open(drawing.value.path()).size == filtered.draw().size

    page.get_by_label("Threshold").fill("100")
    expect(page.locator("#diagram")).to_contain_text("Nothing found")
    page.get_by_label("Classes", exact=True).fill(MARKUP)
    expect(page.locator("#try-error")).to_contain_text(MARKUP)
    page.get_by_role("link", name="API").click()
    expect(page.locator("#api")).to_contain_text("POST /v1/predict")


def test_only_what_is_accepted_becomes_a_label(page, saved, folder):
    press(page, "d")
    expect(page.locator("#notice")).to_contain_text("Nothing is accepted")
    press(page, "x a")
    assert saved(page) == (
        {"person": [100, 20, 200, 220], "hat": [130, 20, 170, 50]},
        ["person wear hat"],
    )
    page.reload()
    expect(page.locator(".row.suggested")).to_have_text(["horse0.80"])
    press(page, "d")
    expect(page.locator(".row.suggested")).to_have_count(5)
    press(page, "n")
    expect(page.locator("#image-name")).to_have_text("sub/c é.png")
    assert saved(page, "images")[1] == ["person wear hat"]
    assert [len(graph.entities) for graph in formats.read(folder)] == [2, 0]
    press(page, "Control+z")
    expect(page.locator("#image-name")).to_have_text("b.png")
    expect(page.locator("#count")).to_have_text("1 of 3 done")


def test_the_pointer_draws_moves_resizes_and_joins(page, saved):
    drag(page, 300, 30, 380, 90)
    answer(page, MARKUP)
    page.mouse.click(*at(page, 150, 35))  # The hat lies inside the person.
    drag(page, 150, 35, 160, 45)
    drag(page, 180, 60, 190, 80)
    page.keyboard.down("Shift")
    page.mouse.click(*at(page, 340, 60))
    page.keyboard.up("Shift")
    answer(page, "next to")
    boxes, triplets = saved(page)
    assert boxes[MARKUP] == pytest.approx([300, 30, 380, 90], abs=1)
    assert boxes["hat"] == pytest.approx([140, 30, 190, 80], abs=1)
    assert (len(boxes), triplets) == (2, [f"hat next to {MARKUP}"])
    expect(page.locator("#label-stage")).to_contain_text(MARKUP)

    page.mouse.move(*at(page, 20, 20))
    for _ in range(8):
        page.mouse.wheel(0, -100)
    assert at(page, 3, 0)[0] - at(page, 0, 0)[0] > 25
    drag(page, 18, 18, 21, 22)
    answer(page, "fly")
    assert saved(page)[0]["fly"] == pytest.approx([18, 18, 21, 22], abs=0.2)


def test_the_keys_do_it_all_and_undo_takes_it_back(page, saved):
    press(page, "r")
    answer(page, "sit on")
    press(page, "f b")
    answer(page, "dog")
    before = saved(page)[0]["dog"]
    press(page, "Shift+ArrowRight Alt+ArrowDown c")
    answer(page, "hor")
    answer(page, "SIT")
    boxes, triplets = final = saved(page)
    assert triplets == ["person sit on horse", "hat wear person", "dog sit on horse"]
    assert [now > was for now, was in zip(boxes["dog"], before, strict=True)] == [1, 0, 1, 1]
    press(page, "o x")
    assert saved(page)[1] == ["hat wear person"]
    press(page, "u " * 7)
    assert saved(page) == ({}, [])
    expect(page.locator(".row.suggested")).to_have_count(5)
    press(page, "Control+Shift+z " * 6)
    assert saved(page) == final


def test_two_tabs_keep_both_edits(page, tab, saved):
    second = tab(page.url)
    expect(second.locator(".row.suggested")).to_have_count(5)
    press(page, "a")
    saved(page)
    press(second, "j a")
    expect(second.locator("#notice")).to_contain_text("changed elsewhere")
    assert saved(second)[1] == ["person ride horse", "person wear hat"]
    press(page, "d")  # This tab has not seen the hat.
    expect(page.locator("#notice")).to_contain_text("changed elsewhere")
    assert saved(page)[1] == ["person ride horse", "person wear hat"]


def test_an_edit_outlives_a_killed_server_and_a_closed_tab(folder, tab, saved):
    with in_process("--data", folder) as address:
        page = tab(address)
        expect(page.locator(".row.suggested").first).to_be_visible()
        press(page, "b")
        answer(page, "first")
        saved(page)
    press(page, "b")
    answer(page, "second")
    expect(page.locator("#saved")).to_contain_text("Not saved yet")
    page.close()
    with in_process("--data", folder, port=urlsplit(address).port):
        assert list(saved(tab(address))[0]) == ["first", "second"]


def test_a_long_folder_has_few_rows_and_a_broken_image_says_so(folder, serve, tab):
    (folder / "0 broken.jpg").write_bytes(b"no image")
    for index in range(3000):
        (folder / f"z{index:04}.png").hardlink_to(folder / "a.png")
    page = tab(serve(folder))
    expect(page.locator("#rows")).to_contain_text("0 broken.jpg: not a")
    page.goto(page.url.partition("#")[0] + "#label/z2999.png")
    expect(page.locator(".image[aria-current=true]")).to_have_text("z2999.png")
    assert page.locator(".image").count() < 20
    page.set_viewport_size({"width": 400, "height": 700})
    expect(page.locator("[data-do=done]")).to_be_in_viewport(ratio=1)


def test_search_shows_the_commands_matches_and_opens_one(folder, serve, tab, infer):
    (graph,) = infer(folder / "a.png", top_k=1)
    (best,), names = graph.relations, [entity.label for entity in graph.entities]
    query = f"{names[best.subject]} {best.predicate} {names[best.object]}"
    page = tab(serve(folder) + "#search")
    expect(page.locator("#search-status")).to_contain_text("Searching 3 images")
    page.keyboard.type(f"{query}\n")
    found = [match.image_id for match in ImageIndex(folder, infer).search(query)]
    assert "a.png" in found
    expect(page.locator(".hit p span")).to_have_text(found)
    page.locator(".hit").last.click()
    expect(page.locator("#image-name")).to_have_text(found[-1])


def test_teach_says_what_it_needs_and_shows_a_lessons_scores(folder, serve, tab):
    scores = {"before": {"R@20": 10.04}, "after": {"R@20": 25.0}, "kept": True}
    lesson = {"number": 1, "served": str(ONNX), "trained": ["a"] * 8, "held_out": ["b"] * 2}
    (run := folder / "work_dirs/teach-1").mkdir(parents=True)
    (run / "lesson.json").write_text(json.dumps(lesson | scores))
    page = tab(serve(folder) + "#teach")
    expect(page.locator("#lessons")).to_contain_text("10.0 → 25.0")
    expect(page.locator("#stage")).to_contain_text("cannot be trained")
    expect(page.locator("#start")).to_be_disabled()


def test_a_mask_is_drawn_pixel_for_pixel(serve, tab):
    pixels = np.random.default_rng(0).random((9, 7)) < 0.5
    pixels[:, 2:6] = True  # A run of more than one character, over several columns.
    drawn = tab(serve()).evaluate(
        """async (mask) => {
            const path = new Path2D((await import("./page/overlay.js")).maskPath(mask));
            const pen = new OffscreenCanvas(7, 9).getContext("2d");
            pen.fill(path);
            return [...pen.getImageData(0, 0, 7, 9).data].filter((_, i) => i % 4 === 3);
        }""",
        msgspec.json.decode(msgspec.json.encode(masks.encode(pixels))),
    )
    assert drawn == (255 * pixels).ravel().tolist()


def test_merging_loses_no_addition_and_revives_no_unrelated_removal(page):
    faults = page.evaluate("""async () => {
        const { merge, same } = await import("./page/merge.js");
        const { addBox, join, remove } = await import("./page/edits.js");
        const { sceneOf } = await import("./page/scene.js");
        let [seed, count] = [1, 0];
        const any = (list) => list[(seed = (seed * 48271) % 2147483647) % list.length];
        const edit = (labels) => {
            const { things, links } = sceneOf(labels);
            const kind = things.length < 2 ? 0 : any([0, 1, 1, 2]);
            if (kind === 0) return addBox(labels, { label: `${++count}`, bbox: [0, 0, 9, 9] });
            if (kind === 1) return join(labels, any(things), `${++count}`, any(things));
            return remove(labels, any([...things, ...links]));
        };
        const edited = (labels, times) => (times ? edited(edit(labels), times - 1) : labels);
        const links = (l) => sceneOf(l).links.map((k) => `${k.from.name} ${k.name} ${k.to.name}`);
        const facts = (l) => new Set([...l.entities.map((e) => e.label), ...links(l)]);
        const empty = { entities: [], relations: [], dismissed: [], width: 9, height: 9 };
        const faults = [];
        for (let round = 0; round < 300; round++) {
            const base = edited(empty, 8);
            const [mine, theirs] = [edited(base, 3), edited(base, 3)];
            const merged = merge(base, mine, theirs);
            const [b, m, t, got] = [base, mine, theirs, merged].map(facts);
            const due = m.union(t).difference(b).union(m.intersection(t));
            const ends = new Set(links(merged).flatMap((link) => link.split(" ")));
            const fine = due.isSubsetOf(got) && got.isSubsetOf(due.union(ends));
            if (!fine || !same(merge(base, mine, merged), merged)) faults.push(round);
        }
        return faults;
    }""")
    assert faults == []
