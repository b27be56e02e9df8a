# The sizes of the built-in model's frozen parts, and the predicates that its prior learnt.
model = dict(
    detector=dict(calibrator=dict(num_references=1728, num_anchors=224)),
    relation_head=dict(
        prior=dict(
            learnt=(
                "above, across, adjacent to, adjust, against, along, and, around, assemble, at, "
                "attached to, behind, belonging to, below, beneath, beside, between, bite, block, "
                "blow, board, break, brush with, buy, by, carry, catch, chase, clean, climb, "
                "come from, contain, control, cook, cover, covered in, cross, cut, cut with, "
                "direct, drag, dribble, drink, drink from, drink with, drive, drive on, eat, "
                "eat at, eat with, exit, face, feed, fill, filled with, flip, float in, float on, "
                "fly, fly in, follow, for, from, graze in, grind, groom, grow in, grow on, "
                "hang above, hang from, hang on, hang over, has, herd, hit, hold, hop on, hose, "
                "hug, hunt, in, in front of, inside, inspect, jump, jump over, kick, kiss, "
                "kneel on, lasso, launch, lead, lean against, lean on, lick, lie in, lie on, lift, "
                "load, look, look at, made of, make, milk, mounted on, near, next to, of, on, "
                "on back of, on the left of, on the right of, on top of, open, operate, "
                "outside of, over, pack, painted on, park behind, park in, park in front of, "
                "park near, park next, park next to, park on, part of, peel, pet, pick, pick up, "
                "play, play on, play with, plugged into, point, pour, pull, push, race, reach for, "
                "read, reflected in, repair, rest on, ride, row, run, run on, sail, say, scratch, "
                "serve, shear, sip, sit at, sit behind, sit in, sit next to, sit on, sit under, "
                "skate on, ski on, sleep next to, sleep on, smell, stand at, stand behind, "
                "stand in, stand in front of, stand near, stand next to, stand on, stand under, "
                "stir, stop at, straddle, support, swim in, swing, talk, talk on, talk to, "
                "taller than, teach, text on, throw, tie, tied to, to, toast, touch, train, turn, "
                "type on, under, use, walk, walk beside, walk in, walk next to, walk on, "
                "walk past, walk to, wash, watch, wear, wield, with"
            )
        )
    ),
)
