# A body with inertia that must come to rest on the origin within 6 seconds.
extends KinematicBody2D

const OBSERVATION_SPACE = {"obs": {"space": "box", "size": [4]}}
const ACTION_SPACE = {
	"brake": {"action_type": "discrete", "size": 2},
	"thrust": {"action_type": "continuous", "size": 2},
}
const ARENA_RADIUS = 300.0
const ACCELERATION = 400.0
const GOAL_RADIUS = 30.0
const GOAL_SPEED = 60.0
const MAX_TICKS = 360

var action = {"brake": 0, "thrust": [0, 0]}
var velocity = Vector2()
var tick_count = 0
var reward = 0.0
var is_done = false
var has_arrived = false


func reset():
	position = Vector2(rand_range(0.5, 1) * ARENA_RADIUS, 0).rotated(randf() * TAU)
	velocity = Vector2()
	tick_count = 0
	reward = 0.0
	is_done = false
	has_arrived = false


func get_observation():
	var values = [position.x, position.y, velocity.x, velocity.y]
	for index in range(values.size()):
		values[index] /= ARENA_RADIUS
	return {"obs": values}


func _physics_process(delta):
	if is_done:
		return
	var distance = position.length()
	velocity += Vector2(action.thrust[0], action.thrust[1]) * ACCELERATION * delta
	velocity = move_and_slide(velocity * (0.9 if action.brake else 0.99))
	tick_count += 1
	has_arrived = position.length() < GOAL_RADIUS and velocity.length() < GOAL_SPEED
	reward += (distance - position.length()) / ARENA_RADIUS + float(has_arrived)
	is_done = has_arrived or tick_count >= MAX_TICKS
