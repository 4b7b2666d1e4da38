# The game's side of the protocol in docs/engines.md, for Godot 3.
extends Node

const Seeker = preload("res://seeker.gd")

var flags = {"port": 11008, "env_seed": 0, "action_repeat": 8, "agents": 8}
var stream = StreamPeerTCP.new()
var seekers = []
var ticks_left = 0  # of the current action


func _ready():
	for argument in OS.get_cmdline_args():
		var parts = argument.trim_prefix("--").split("=")
		if parts.size() == 2 and parts[0] in flags:
			flags[parts[0]] = int(parts[1])
	seed(flags.env_seed)
	for _index in range(flags.agents):
		seekers.append(Seeker.new())
		add_child(seekers.back())
	stream.connect_to_host("127.0.0.1", flags.port)
	while stream.get_status() == StreamPeerTCP.STATUS_CONNECTING:
		OS.delay_msec(1)
	stream.set_no_delay(true)


# It runs before the seekers' own, and blocks the game until it has their actions.
func _physics_process(_delta):
	if ticks_left > 0:
		ticks_left -= 1
		if ticks_left > 0:
			return
		send_step()
	while ticks_left == 0:
		var message = receive_message()
		if message == null or message.type == "close":
			get_tree().quit()
			return
		handle_message(message)


func handle_message(message):
	match message.type:
		"env_info":
			send_message({
				"type": "env_info",
				"n_agents": seekers.size(),
				"observation_space": Seeker.OBSERVATION_SPACE,
				"action_space": Seeker.ACTION_SPACE,
			})
		"reset":
			call_seekers("reset")
			send_message({"type": "reset", "obs": call_seekers("get_observation")})
		"action":
			for index in range(seekers.size()):
				seekers[index].action = message.action[index]
			ticks_left = flags.action_repeat


func send_step():
	var message = {"type": "step", "reward": [], "done": [], "info": []}
	for seeker in seekers:
		message.reward.append(seeker.reward)
		message.done.append(seeker.is_done)
		message.info.append({"is_success": seeker.has_arrived})
		seeker.reward = 0.0
		if seeker.is_done:
			seeker.reset()
	message["obs"] = call_seekers("get_observation")
	send_message(message)


func call_seekers(method):
	var results = []
	for seeker in seekers:
		results.append(seeker.call(method))
	return results


func send_message(message):
	stream.put_utf8_string(to_json(message))  # the length, and then the text


# Returns null once the trainer has disconnected.
func receive_message():
	var header = stream.get_data(4)
	if header[0] != OK:
		return null
	var length = StreamPeerBuffer.new()
	length.data_array = header[1]
	return parse_json(stream.get_utf8_string(length.get_u32()))
