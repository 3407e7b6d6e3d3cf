"""The playground in Chromium. `tests/cli/playground.rs` starts the server, and runs these."""

import base64
import os
import unittest

from playwright.sync_api import Browser, FilePayload, Locator, expect, sync_playwright

URL = os.environ["PENSTOCK_URL"]
# This server's model takes pictures.
VISION_URL = os.environ["PENSTOCK_VISION_URL"]
PICTURES = [base64.b64decode(digits) for digits in os.environ["PENSTOCK_PICTURES"].split()]
# The model continues whatever its context repeats.
COUNTING = " one two three four five six one"
# Only a fault takes this long.
PATIENCE_MS = 120_000
# Hands an element a file, in a paste or a drop, and says whether the page kept it from the browser.
HAND_OVER = """(target, [kind, name, bytes]) => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], name, { type: "image/png" }));
    const options = { clipboardData: data, dataTransfer: data, bubbles: true, cancelable: true };
    const Event = kind === "paste" ? ClipboardEvent : DragEvent;
    return !target.dispatchEvent(new Event(kind, options));
}"""


def png(name: str, content: bytes) -> FilePayload:
    return {"name": name, "mimeType": "image/png", "buffer": content}


def part(picture: bytes) -> dict[str, object]:
    url = "data:image/png;base64," + base64.b64encode(picture).decode()
    return {"type": "image_url", "image_url": {"url": url}}


class Playground(unittest.TestCase):
    browser: Browser

    @classmethod
    def setUpClass(cls) -> None:
        playwright = cls.enterClassContext(sync_playwright())
        cls.browser = playwright.chromium.launch(executable_path=os.environ["BROWSER"])
        expect.set_options(timeout=PATIENCE_MS)

    def setUp(self) -> None:
        self.page = self.enterContext(self.browser.new_page(has_touch=True))
        self.page.set_default_timeout(PATIENCE_MS)
        self.requests: list[str] = []
        self.errors: list[str] = []
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.on("pageerror", lambda error: self.errors.append(error.message))
        self.page.goto(URL)
        expect(self.page.get_by_role("alert")).to_have_text("This server needs an API key.")
        self.sign_in("a-key")
        expect(self.page.locator("#model")).to_contain_text("tenant support")

    def tearDown(self) -> None:
        own = (URL, VISION_URL, "data:")
        self.assertEqual([url for url in self.requests if not url.startswith(own)], [])
        self.assertEqual(self.errors, [])

    def sign_in(self, key: str) -> None:
        self.page.get_by_label("API key").fill(key)
        self.page.get_by_role("button", name="Use key").click()

    def setting(self, field: str) -> Locator:
        return self.page.get_by_label(field, exact=True)

    def source(self, field: str) -> Locator:
        return self.page.locator("tr", has=self.setting(field)).locator(".source")

    def send(self, message: str, tokens: int) -> None:
        self.page.get_by_label("Most tokens").fill(str(tokens))
        self.setting("Message").fill(message)
        self.setting("Message").press("Enter")

    def answer(self) -> Locator:
        """The tokens of the last answer, once it is whole."""
        turn = self.page.locator(".assistant").last
        expect(turn.locator("small")).to_contain_text("tokens")
        return turn.locator(".token")

    def hand_over(self, kind: str, name: str, picture: bytes) -> bool:
        return bool(self.setting("Message").evaluate(HAND_OVER, [kind, name, list(picture)]))

    def choose(self, *files: FilePayload) -> None:
        with self.page.expect_file_chooser() as chooser:
            self.page.get_by_role("button", name="Add picture").click()
        chooser.value.set_files(list(files))

    def sent_messages(self, message: str) -> list[dict[str, object]]:
        with self.page.expect_request("**/chat/completions") as request:
            self.send(message, 1)
        return list((request.value.post_data_json or {})["messages"])

    def test_pictures_are_chosen_pasted_dropped_and_stay_in_the_history(self) -> None:
        self.page.goto(VISION_URL)
        waiting = self.page.get_by_label("Pictures to send").get_by_role("img")
        self.choose(png("a.png", PICTURES[0]), png("b.png", PICTURES[0]))
        expect(waiting).to_have_count(2)
        self.hand_over("paste", "c.png", PICTURES[1])
        expect(waiting).to_have_count(3)
        self.assertTrue(self.hand_over("drop", "d.png", PICTURES[2]))
        expect(waiting).to_have_count(4)
        self.page.get_by_role("button", name="Remove b.png").click()
        question = [*map(part, PICTURES), {"type": "text", "text": "What?"}]
        self.assertEqual(self.sent_messages("What?"), [{"role": "user", "content": question}])
        self.answer()
        expect(waiting).to_have_count(0)
        shown = self.page.locator(".user img")
        expect(shown.nth(2)).to_have_js_property("naturalWidth", 48)

        self.choose(png("a.png", PICTURES[0]))
        expect(waiting).to_have_count(1)
        earlier, _, alone = self.sent_messages("")
        self.assertEqual((earlier["content"], alone["content"]), (question, [part(PICTURES[0])]))
        expect(shown).to_have_count(4)

    def test_a_broken_picture_is_named_and_the_question_is_kept(self) -> None:
        self.page.goto(VISION_URL)
        notes: FilePayload = {"name": "notes.txt", "mimeType": "text/plain", "buffer": b"a"}
        self.choose(png("a.png", PICTURES[0]), notes, png("cut.png", PICTURES[1][:60]))
        expect(self.page.get_by_role("alert")).to_contain_text("notes.txt is not a PNG")
        self.send("What?", 1)
        expect(self.page.get_by_role("alert")).to_contain_text("messages[0].content[1]")
        expect(self.setting("Message")).to_have_value("What?")
        expect(self.page.get_by_label("Pictures to send").get_by_role("img")).to_have_count(2)

    def test_a_model_that_reads_only_text_is_offered_no_picture(self) -> None:
        expect(self.page.get_by_role("button", name="Add picture")).to_be_hidden()
        self.assertTrue(self.hand_over("drop", "a.png", PICTURES[0]))
        expect(self.page.get_by_role("alert")).to_have_text("This model reads only text.")
        expect(self.page.locator("img")).to_have_count(0)

    def test_a_wrong_key_takes_the_settings_away(self) -> None:
        self.sign_in("another")
        expect(self.page.get_by_role("alert")).to_have_text("The server does not know that key.")
        expect(self.page.locator("#settings tr")).to_have_count(0)

    def test_each_setting_shows_its_source_and_its_lock(self) -> None:
        for field, value, source, is_open in [
            ("top_p", "0.95", "built-in", True),
            ("top_k", "20", "policy", True),
            ("temperature", "0", "flags", True),
            ("min_p", "0.1", "tenant locked", False),
            ("mirostat", "0", "built-in held by min_p", False),
        ]:
            expect(self.setting(field)).to_have_value(value)
            expect(self.setting(field)).to_be_enabled(enabled=is_open)
            expect(self.source(field)).to_have_text(source, use_inner_text=True)

    def test_a_token_shows_its_alternatives(self) -> None:
        self.send(COUNTING, 3)
        tokens = self.answer()
        self.assertEqual(tokens.all_text_contents(), [" two", " three", " four"])
        tokens.nth(1).hover()
        alternatives = self.page.get_by_role("tooltip")
        expect(alternatives.locator(".name")).to_have_count(5)
        expect(alternatives.locator(".name.chosen")).to_have_text('" three"')
        self.page.mouse.move(0, 0)
        expect(alternatives).to_be_hidden()

        self.page.get_by_role("button", name="Clear").click()
        self.page.get_by_label("Alternatives").select_option("sampled")
        self.send(COUNTING, 1)
        self.answer().hover()
        expect(alternatives.locator(".odds")).to_have_text(["100.0%"])

    def test_an_edit_reaches_the_answer_and_the_yaml(self) -> None:
        self.setting("stop").fill('[" four"]')
        expect(self.source("stop")).to_have_text("request")
        self.send(COUNTING, 6)
        self.assertEqual("".join(self.answer().all_text_contents()), " two three")
        self.page.get_by_role("button", name="Show as YAML").click()
        expect(self.page.get_by_role("dialog")).to_be_visible()
        self.assertEqual(
            self.page.locator("#yaml").text_content(),
            "sampling:\n  temperature: 0.0\n  topK: 20\n  minP: 0.1\nreversePrompts:\n- ' four'\n",
        )

    def test_markup_stays_text(self) -> None:
        markup = "<img src=x><b>bold</b>"
        self.setting("grammar").fill(f'"root ::= \\"{markup}\\""')
        self.send(markup, 64)
        self.assertEqual("".join(self.answer().all_text_contents()), markup)
        expect(self.page.locator(".user")).to_have_text(markup)
        expect(self.page.locator("img, b")).to_have_count(0)

    def test_a_bad_value_is_named_and_the_question_is_kept(self) -> None:
        for value, complaint in [("lots", "repeat_penalty: expected JSON"), ("0", "than 0")]:
            self.setting("repeat_penalty").fill(value)
            self.send(COUNTING, 3)
            expect(self.page.get_by_role("alert")).to_contain_text(complaint)
            expect(self.setting("Message")).to_have_value(COUNTING)

    def test_on_a_phone_a_tap_shows_the_alternatives_and_nothing_overflows(self) -> None:
        self.page.set_viewport_size({"width": 360, "height": 700})
        self.send(COUNTING, 24)
        self.answer().last.tap()
        expect(self.page.get_by_role("tooltip")).to_be_visible()
        self.assertEqual(self.page.evaluate("document.documentElement.scrollWidth"), 360)
