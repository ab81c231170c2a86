const MASK_CANVAS_SIZE = 224;
const MASK_ALPHA = 110;
const fileInput = document.querySelector("#file");
const slider = document.querySelector("#threshold");
const statusLine = document.querySelector("#status");
const result = document.querySelector("#result");
let latestRequest = null;

function showStatus(text, isError = false) {
  statusLine.textContent = text;
  statusLine.classList.toggle("error", isError);
}

function readAsDataUrl(file) {
  const reader = new FileReader();
  reader.readAsDataURL(file);
  return new Promise((resolve, reject) => {
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
  });
}

async function requestPrediction(dataUrl, signal) {
  const instances = [{ b64: dataUrl.split(",")[1] }];
  const body = JSON.stringify({ signature_name: "encoded_image", instances });
  const response = await fetch(result.dataset.url, { method: "POST", body, signal });
  const content = await response.json();
  if (!response.ok) throw new Error(content.error);
  return content.predictions[0];
}

// Upsamples box-relative probabilities, and fills the pixels above 0.5.
function createMaskCanvas(probabilities, color) {
  const size = probabilities.length;
  const source = new OffscreenCanvas(size, size);
  const pixels = Uint8ClampedArray.from(probabilities.flat().flatMap((value) => [0, 0, 0, 255 * value]));
  source.getContext("2d").putImageData(new ImageData(pixels, size), 0, 0);

  const canvas = document.createElement("canvas");
  canvas.width = canvas.height = MASK_CANVAS_SIZE;
  const bounds = [0, 0, MASK_CANVAS_SIZE, MASK_CANVAS_SIZE];
  const context = canvas.getContext("2d", { willReadFrequently: true });
  context.drawImage(source, ...bounds);
  const mask = context.getImageData(...bounds);
  for (let alpha = 3; alpha < mask.data.length; alpha += 4) {
    mask.data[alpha] = mask.data[alpha] > 127 ? MASK_ALPHA : 0;
  }
  context.putImageData(mask, 0, 0);
  context.globalCompositeOperation = "source-in";
  context.fillStyle = color;
  context.fillRect(...bounds);
  return canvas;
}

function createOutline(prediction, index) {
  const [y1, x1, y2, x2] = prediction.detection_boxes[index];
  const score = prediction.detection_scores[index];
  // Steps of the golden angle keep the hues of consecutive class ids apart.
  const color = `hsl(${137.5 * prediction.detection_classes[index]} 90% 72%)`;
  const outline = document.createElement("div");
  outline.className = "outline";
  outline.dataset.score = score;
  outline.style.inset = [y1, 1 - x2, 1 - y2, x1].map((fraction) => `${100 * fraction}%`).join(" ");
  outline.style.setProperty("--color", color);
  if (prediction.detection_masks) outline.append(createMaskCanvas(prediction.detection_masks[index], color));
  const label = outline.appendChild(document.createElement("bdi"));
  label.textContent = `${prediction.detection_class_names[index]} ${score.toFixed(2)}`;
  return outline;
}

function applyThreshold() {
  document.querySelector("#threshold-value").textContent = slider.valueAsNumber.toFixed(2);
  if (!result.hasChildNodes()) return;
  const outlines = [...result.querySelectorAll(".outline")];
  for (const outline of outlines) outline.hidden = Number(outline.dataset.score) < slider.valueAsNumber;
  showStatus(`${outlines.filter((outline) => !outline.hidden).length} of ${outlines.length} detections`);
}

async function detectObjects(file) {
  if (!file) return;
  latestRequest?.abort();
  const { signal } = (latestRequest = new AbortController());
  result.replaceChildren();
  showStatus("Detecting…");
  try {
    const image = Object.assign(new Image(), { src: await readAsDataUrl(file), alt: file.name });
    await image.decode().catch(() => {
      throw new Error("the browser cannot show this file. Choose a JPEG, PNG or WebP image.");
    });
    const prediction = await requestPrediction(image.src, signal);
    const outlines = Array.from({ length: prediction.num_detections }, (_, index) => createOutline(prediction, index));
    result.replaceChildren(image, ...outlines.reverse()); // the highest score on top
    applyThreshold();
  } catch (error) {
    if (!signal.aborted) showStatus(`${file.name}: ${error.message}`, true);
  }
}

fileInput.onchange = () => detectObjects(fileInput.files[0]);
slider.oninput = applyThreshold;
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  if (event.type === "drop") detectObjects(event.dataTransfer.files[0]);
};
applyThreshold();
