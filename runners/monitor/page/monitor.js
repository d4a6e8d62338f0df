"use strict";
// Names and sources come from users, so they only ever go into textContent.

const FRAME_S = 0.01;
const PICTURE_ROWS = 88;
const RANGE_DB = 70;
const TIMELINE_S = [30, 300];
const MOST_STREAMS = 12;
const NAMELESS = { unknown: "unknown", insufficient_speech: "too little speech", error: "error" };

const streams = new Map();
const hues = new Map();
let missed = 0;

const clone = (id) => document.getElementById(id).content.firstElementChild.cloneNode(true);
const bytes = (text) => Uint8Array.from(atob(text), (char) => char.charCodeAt(0));
const clock = (s) => `${Math.floor(s / 60)}:${String(Math.floor(s % 60)).padStart(2, "0")}`;
const label = (verdict) => verdict.speaker ?? NAMELESS[verdict.status];

function fill(element, texts) {
  for (const [name, text] of Object.entries(texts)) {
    for (const part of element.querySelectorAll(`.${name}`)) part.textContent = text;
  }
  return element;
}

function colour(speaker) {
  if (speaker === null) return "#8791a1";
  if (!hues.has(speaker)) hues.set(speaker, (205 + hues.size * 137.5) % 360);
  return `hsl(${hues.get(speaker)} 75% 68%)`;
}

class Stream {
  constructor({ source, channel }) {
    this.element = fill(clone("stream"), { source: channel ? `${source}, channel ${channel}` : source });
    this.canvas = this.element.querySelector("canvas");
    this.pen = this.canvas.getContext("2d");
    this.now = 0; // the frame at the right edge
    this.peak = 0;
    this.turns = [];
    document.getElementById("streams").append(this.element);
  }

  scrollTo(frame) {
    if (frame <= this.now) return;
    this.pen.globalCompositeOperation = "copy";
    this.pen.drawImage(this.canvas, this.now - frame, 0);
    this.pen.globalCompositeOperation = "source-over";
    this.now = frame;
    const from = (frame - this.canvas.width) * FRAME_S;
    fill(this.element, { from: from < 0 ? "" : clock(from), to: clock(frame * FRAME_S) });
    this.placeTurns();
  }

  frames({ offset, decibels, bands, speech }) {
    const levels = bytes(decibels ?? ""), marks = bytes(speech ?? "");
    const count = decibels ? levels.length / bands : marks.length;
    this.scrollTo(offset + count);
    const left = this.canvas.width - (this.now - offset);
    if (decibels) this.pen.putImageData(this.picture(levels, bands, count), left, 0);
    this.pen.fillStyle = "#4cd97b";
    marks.forEach((mark, at) => mark && this.pen.fillRect(left + at, PICTURE_ROWS + 2, 1, 6));
  }

  picture(levels, bands, count) {
    this.peak = levels.reduce((peak, level) => Math.max(peak, level), Math.max(this.peak - count / 500, 140));
    const image = new ImageData(count, PICTURE_ROWS);
    for (let row = 0; row < PICTURE_ROWS; row++) {
      const band = Math.floor(((PICTURE_ROWS - 1 - row) * bands) / PICTURE_ROWS);
      for (let at = 0; at < count; at++) {
        const heat = Math.max(0, 1 - (this.peak - levels[at * bands + band]) / RANGE_DB);
        image.data.set([360 * heat ** 1.4, 245 * heat ** 2.6, 150 * Math.sqrt(heat), 255], 4 * (row * count + at));
      }
    }
    return image;
  }

  verdict(verdict) {
    this.addTurn(verdict.start, verdict.end, label(verdict), verdict.speaker, verdict.final);
    if (verdict.status === "insufficient_speech") return;
    const sure = verdict.speaker && verdict.confidence !== null ? ` ${Math.min(99, Math.round(100 * verdict.confidence))}%` : "";
    fill(this.element, {
      verdict: label(verdict) + sure + (verdict.final ? "" : " …"),
      threshold: verdict.threshold === null ? "" : `the white line is the threshold, ${verdict.threshold.toFixed(2)}`,
    });
    this.element.querySelector(".verdict").style.color = colour(verdict.speaker);
    const shown = verdict.candidates.slice(0, 6);
    const values = [...shown.map((each) => each.score), verdict.threshold ?? shown[0]?.score];
    const low = Math.min(...values) - 1, high = Math.max(...values) + 1;
    const share = (value) => `${(100 * (value - low)) / (high - low)}%`;
    this.element.querySelector(".candidates").replaceChildren(...shown.map(({ speaker, score }) => {
      const row = fill(clone("candidate"), { name: speaker, score: score.toFixed(2) });
      Object.assign(row.querySelector("i").style, { width: share(score), background: colour(speaker) });
      Object.assign(row.querySelector("u").style, verdict.threshold === null ? { display: "none" } : { left: share(verdict.threshold) });
      return row;
    }));
  }

  gap({ start, end }) {
    this.addTurn(start, end, "audio lost", null, true);
  }

  addTurn(start, end, text, speaker, final) {
    this.turns = this.turns.filter((turn) => turn.final && turn.end > end - TIMELINE_S[1]);
    const bar = Object.assign(document.createElement("div"), { textContent: text, title: text, className: final ? "final" : "interim" });
    bar.style.background = colour(speaker);
    this.turns.push({ start, end, final, bar });
    this.element.querySelector(".timeline").replaceChildren(...this.turns.map((turn) => turn.bar));
    this.scrollTo(Math.round(end / FRAME_S));
    this.placeTurns();
  }

  placeTurns() {
    const now = this.now * FRAME_S;
    const span = Math.min(Math.max(now - (this.turns[0]?.start ?? now) + 1, TIMELINE_S[0]), TIMELINE_S[1]);
    fill(this.element, { "timeline-from": now < span ? "" : clock(now - span) });
    for (const { start, end, bar } of this.turns) {
      Object.assign(bar.style, { right: `${(100 * (now - end)) / span}%`, width: `${(100 * (end - start)) / span}%` });
    }
  }

  close() {
    this.element.classList.add("closed");
  }
}

const handlers = {
  status({ processes }) {
    document.getElementById("stages").replaceChildren(...processes.map((process) => {
      const card = fill(clone("stage"), {
        slot: process.state === "running" ? process.slot : `${process.slot} (${process.state})`,
        name: process.stage,
        throughput: `${process.throughput.toFixed(1)} messages/s`,
        backlog: `backlog ${process.backlog}`,
      });
      card.classList.toggle("behind", process.backlog > 4 * Math.max(process.streams, 1));
      return card;
    }));
  },
  open(event) {
    if (!streams.has(event.stream)) streams.set(event.stream, new Stream(event));
    for (const [id, stream] of streams) {
      if (streams.size > MOST_STREAMS && stream.element.classList.contains("closed")) {
        stream.element.remove();
        streams.delete(id);
      }
    }
  },
  missed({ count }) {
    document.getElementById("missed").textContent = `this page missed ${(missed += count)} messages`;
  },
};

const source = new EventSource("events");
source.onopen = () => (document.getElementById("state").textContent = "live");
source.onerror = () => (document.getElementById("state").textContent = "the pipeline has ended");
source.onmessage = ({ data }) => {
  const event = JSON.parse(data);
  if (event.type in handlers) handlers[event.type](event);
  else streams.get(event.stream)?.[event.type](event);
};
