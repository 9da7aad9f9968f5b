// One end of a span of time. A `datetime-local` input will not do: given only a date, it reads as empty.

import { InvalidInput, labelled, textControl } from "./controls.js";
import { h } from "./dom.js";
import { localInput } from "./format.js";

const isDate = (text) => /^\d{4}-\d\d-\d\d$/.test(text);

function midnight(date, daysLater) {
  const at = new Date(`${date}T00:00`);
  at.setDate(at.getDate() + daysLater);
  return at;
}

/** The date and the time to show for a value in the address. */
function partsOf(value, isEnd) {
  if (!Date.parse(value)) return ["", ""];
  if (isDate(value)) return [value, ""];
  const [date, time] = localInput(value).split("T");
  return time === "00:00" ? [localInput(midnight(date, isEnd ? -1 : 0)).slice(0, 10), ""] : [date, time];
}

/** A date and an optional time, in the browser's zone. A date alone includes that whole day. */
export function timeFilter(value, label, isEnd) {
  const [shownDate, shownTime] = partsOf(value, isEnd);
  const date = Object.assign(textControl(shownDate, { type: "date" }).input, { max: "9999-12-30" });
  const time = Object.assign(textControl(shownTime, { type: "time" }).input, { ariaLabel: isEnd ? "End time" : "Start time" });
  const control = { node: date, input: date, read() {
    if (!date.validity.valid || (time.value && !date.value)) control.fail("Give a whole date.");
    else if (time.validity.badInput) control.fail("Give a whole time, or none.");
    else return date.value && (time.value ? new Date(`${date.value}T${time.value}`) : midnight(date.value, isEnd ? 1 : 0)).toISOString();
    throw new InvalidInput();
  } };
  const field = labelled(control, { label });
  const both = h("div.date-time");
  date.replaceWith(both);
  both.append(date, time);
  return field;
}
