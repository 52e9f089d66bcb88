"""A trace's page in the browser, and where on the screen its events are."""

import json

HOSTILE = [
    "</script><script>window.hacked = 1</script>",
    '<img src="x" onerror="window.hacked = 1">',
    "<!-- <script>",
    "'\"`${window.hacked = 1}` &amp; \\",
    "__proto__",
    "größe 核 🙂",
]
SEARCH = "#timeline input"

EVENTS = """shown.events.lines.flatMap(({ band, first, end }) => {
    const { events } = shown;
    return Array.from({ length: end - first }, (_, i) => ({
        number: first + i, kind: band.kind, process: band.process, depth: band.lines.indexOf(
            events.lineOf(first + i)), name: events.texts[events.name[first + i]],
        start: events.start[first + i], end: events.end[first + i] }));
})"""


def is_unharmed(browser):
    return browser.js("!window.hacked && document.scripts.length === 1 && !document.images.length")


class TracePage:
    def __init__(self, browser, machine, line, path, **screen):
        self.browser = browser
        self.done = machine.run(f"{line} --html {path}")
        browser.open(path, **screen)

    def events(self):
        return self.browser.js(EVENTS)

    def event(self, name):
        (found,) = [event for event in self.events() if event["name"] == name]
        return found

    def view(self):
        return self.browser.js("[shown.timeline.from, shown.timeline.to]")

    def selected(self):
        return self.browser.js("shown.events.start[shown.timeline.selected] ?? null")

    def on_canvas(self, name, time=None):
        """The middle of an event, or another time on its line."""
        event = self.event(name)
        time = (event["start"] + event["end"]) / 2 if time is None else time
        return self.browser.js(f"""[shown.timeline.toX({time}),
            shown.timeline.tracks.middleOf(shown.events.lineOf({event["number"]})) -
            shown.timeline.scroller.scrollTop]""")

    def on_screen(self, name, time=None):
        box = self.browser.box("canvas.tracks")
        x, y = self.on_canvas(name, time)
        return box["x"] + x, box["y"] + y

    def pixel_at(self, x, y):
        """Red, green, blue and alpha; from a copy, since reading a canvas often draws a warning."""
        return self.browser.js(f"""{{
            const pen = new OffscreenCanvas(1, 1).getContext("2d");
            pen.drawImage(shown.timeline.canvas, {-int(x)}, {-int(y)});
            [...pen.getImageData(0, 0, 1, 1).data];
        }}""")

    def pixel(self, name, time=None):
        """A little above the line's labels."""
        x, y = self.on_canvas(name, time)
        return self.pixel_at(x, y - 7)

    def facts(self, within):
        texts = [self.browser.texts(f"{within} {tag}") for tag in ("dt", "dd")]
        return dict(zip(*texts, strict=True))


def column(browser, within, heading):
    place = browser.texts(f"{within} th").index(heading) + 1
    return browser.texts(f"{within} td:nth-child({place})")


def attributes(browser, selector, name):
    found = f"document.querySelectorAll({json.dumps(selector)})"
    return browser.js(f"[...{found}].map((element) => element.getAttribute('{name}'))")
