// The model, the system prompt, sampling and tools.

const EXAMPLE_TOOLS = [
  {
    type: "function",
    function: {
      name: "get_weather",
      description: "The weather in a city",
      parameters: { type: "object", properties: { city: { type: "string" } }, required: ["city"] },
    },
  },
];

const KEPT = ["system", "temperature", "max_tokens", "tools"];

export const settings = document.getElementById("settings");
const fields = settings.elements;

export function buildRequest(messages) {
  const number = ({ value }) => (value ? Number(value) : undefined);
  const system = fields.system.value.trim() ? [{ role: "system", content: fields.system.value }] : [];
  return {
    model: fields.model.value,
    messages: [...system, ...messages],
    temperature: number(fields.temperature),
    max_tokens: number(fields.max_tokens),
    tools: readTools(),
    stream_options: { include_usage: true },
  };
}

function readTools() {
  return fields.tools.value.trim() ? JSON.parse(fields.tools.value) : undefined;
}

function checkTools() {
  try {
    readTools();
    fields.tools.setCustomValidity("");
  } catch (error) {
    fields.tools.setCustomValidity(`This is not JSON. ${error.message}`);
  }
}

/** For a reload: the model goes into the address, and the rest into this entry of the browser's history. */
function keep() {
  const address = new URL(location);
  address.searchParams.set("model", fields.model.value);
  history.replaceState(Object.fromEntries(KEPT.map((name) => [name, fields[name].value])), "", address);
}

for (const name of KEPT) fields[name].value = history.state?.[name] ?? "";
checkTools();

settings.addEventListener("change", keep);
settings.addEventListener("submit", (event) => event.preventDefault());
fields.tools.addEventListener("input", checkTools);
fields.example.addEventListener("click", () => {
  fields.tools.value = JSON.stringify(EXAMPLE_TOOLS, null, 1);
  checkTools();
  keep();
});
