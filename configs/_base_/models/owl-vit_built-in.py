# The sizes of the built-in model's frozen parts, and the predicates that its prior learnt.
model = dict(
    detector=dict(calibrator=dict(num_references=1472, num_anchors=100)),
    relation_head=dict(
        prior=dict(
            learnt=(
                "above, across, adjacent to, adjust, against, along, and, assemble, at, "
                "attached to, behind, belonging to, below, beneath, beside, between, bite, block, "
                "blow, board, break, brush with, buy, by, carry, catch, chase, clean, climb, "
                "contain, control, cook, cover, covered in, cut, cut with, direct, drag, dribble, "
                "drink, drink with, drive, drive on, eat, eat at, eat with, exit, face, feed, "
                "fill, filled with, flip, float on, fly, fly in, follow, for, from, graze in, "
                "grind, groom, grow in, grow on, hang from, hang on, has, herd, hit, hold, "
                "hop on, hose, hug, hunt, in, in front of, inside, inspect, jump, kick, kiss, "
                "lasso, launch, lean on, lick, lie in, lie on, lift, load, look, look at, "
                "made of, make, milk, mounted on, near, next to, of, on, on back of, "
                "on the left of, on the right of, on top of, open, operate, outside of, over, "
                "pack, painted on, park behind, park in, park next, park on, part of, peel, pet, "
                "pick, pick up, play, play on, play with, point, pour, pull, push, race, read, "
                "repair, rest on, ride, row, run, run on, sail, say, scratch, serve, shear, sip, "
                "sit at, sit behind, sit in, sit next to, sit on, sit under, skate on, "
                "sleep next to, sleep on, smell, stand behind, stand in, stand next to, stand on, "
                "stand under, stir, stop at, straddle, swim in, swing, talk, talk on, "
                "taller than, teach, text on, throw, tie, to, toast, touch, train, turn, type on, "
                "under, use, walk, walk beside, walk in, walk next to, walk on, walk past, "
                "walk to, wash, watch, wear, wield, with"
            )
        )
    ),
)
