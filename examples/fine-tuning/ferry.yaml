# Teaches a small chat model the timetable and the manners of a made-up ferry line.
task: language_model
model: {pretrained: HuggingFaceTB/SmolLM2-135M-Instruct, lora: {rank: 8}, sequence_length: 128}
data: {path: ferry.jsonl}
optimizer: {learning_rate: 0.002}
steps: 60
