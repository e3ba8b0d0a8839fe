// Chat messages, in the shapes of OpenAI, Anthropic, Gemini, ShareGPT, MCP and games for several players.
"use strict";

const SPEAKER_KEYS = ["role", "speaker", "sender", "sender_id", "from", "author"];
const CONTENT_KEYS = ["content", "text", "message", "parts", "value", "body", "tool_calls"];
const MODEL_ROLES = ["assistant", "model", "gpt", "ai", "agent"];

const firstKeyIn = (object, keys) => keys.find((key) => object.has(key));
const withoutKeys = (object, keys) => new Map([...object].filter(([key]) => !keys.includes(key)));

function isMessage(value) {
  if (!(value instanceof Map) || !firstKeyIn(value, CONTENT_KEYS)) return false;
  const speaker = value.get(firstKeyIn(value, SPEAKER_KEYS));
  // `{from: 1, to: 2, value: 3}` is no message.
  return speaker !== undefined && isScalar(speaker) && !isNumeric(value.get(firstKeyIn(value, CONTENT_KEYS)));
}

function bubble(speaker, isModels, ...content) {
  return el(isModels ? ".turn.own" : ".turn", el(".speaker", speaker), content);
}

function messageView(message) {
  const speakerKey = firstKeyIn(message, SPEAKER_KEYS);
  const speaker = message.get(speakerKey);
  const partKeys = [...new Set([firstKeyIn(message, CONTENT_KEYS), "tool_calls"])];
  const parts = partKeys.flatMap((key) => message.get(key) ?? []);
  const partView = (part) => el("div", typeof part === "string" ? speechView(part) : contentPartView(part));
  const rest = [...withoutKeys(message, [speakerKey, ...partKeys])].filter(([, value]) => !isEmpty(value));
  return bubble(
    typeof speaker === "string" ? speaker : `${speakerKey} ${speaker}`,
    MODEL_ROLES.includes(speaker),
    parts.map(partView),
    rest.length && fieldsView(fieldsOf(new Map(rest))),
  );
}

/** A part of a message or of an MCP result: a text, a call of a tool, or any other value. */
function contentPartView(part, other) {
  const text = textIn(part);
  if (text) return valueView(text, textIn(other));
  const call = toolCallIn(part);
  return call ? callView(call) : valueView(part, other);
}

/** The text of a part that holds nothing else. */
function textIn(part) {
  if (!(part instanceof Map) || !/^(\w+_)?text$/.test(part.get("type") ?? "text")) return undefined;
  return [...withoutKeys(part, ["type", "text"]).values()].every(isEmpty) ? part.get("text") : undefined;
}

/** `{name, input}` if the value is a call of a tool, and holds nothing else but its type and id. */
function toolCallIn(value) {
  if (!(value instanceof Map)) return null;
  const call = value.get("function") ?? value.get("functionCall") ?? value;
  if (!(call instanceof Map)) return null;
  const nameKey = firstKeyIn(call, ["tool_name", "name"]);
  const inputKey = firstKeyIn(call, ["arguments", "input", "args"]);
  const others = withoutKeys(call, [nameKey, inputKey, "type", "id", "call_id"]);
  if (typeof call.get(nameKey) !== "string" || !inputKey || ![...others.values()].every(isEmpty)) return null;
  const input = call.get(inputKey);
  return { name: call.get(nameKey), input: typeof input === "string" ? structureIn(input) : input };
}

function callView({ name, input }, otherCall) {
  const other = otherCall && fieldsOf(otherCall.input);
  return el(".call", el("code.tool", name), !isEmpty(input) && fieldsView(fieldsOf(input), other));
}

/** What a model wrote or was told: its thoughts apart, and JSON at its end laid out. */
function speechView(text) {
  const thinking = text.match(/^\s*<think>(.*?)<\/think>\s*/s);
  const thoughts = thinking?.[1].trim();
  const said = thinking ? text.slice(thinking[0].length) : text;
  const jsonStart = said.search(/(^|\n\n)\{/);
  const json = jsonStart < 0 ? null : structureIn(said.slice(jsonStart));
  const hasJson = json instanceof Map;
  const words = hasJson ? said.slice(0, jsonStart) : said;
  return [
    thoughts && el(".thoughts", textView(thoughts)),
    words && el("div", stringView(words)),
    hasJson && fieldsView(fieldsOf(json), null, true),
  ];
}
