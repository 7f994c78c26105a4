# Model-written sentences that the vocabulary was tuned on. Each key is what they should draw.
night: [driving at night, a city street after dark, nighttime driving, a moonlit country lane, 'a dark
    road, lit only by headlights', 3 am on the motorway, orange sodium street lamps, the streets when
    everyone is asleep, the road under a starry sky, a clear night with no rain, driving in the dark,
  oncoming headlight glare at night, long after the sun has gone down, Late-Night Commute, an unlit rural
    road, the graveyard shift, a motorway at night, nocturnal city traffic, driving home at midnight,
  a pitch-black country road, the town long after sundown, streets lit by neon signs, overnight haulage
    route, a road in near-total blackness, driving by moonlight, dashcam footage from 2 a.m., when the
    only light comes from other cars, a starless sky over the highway, low-light driving, after-hours
    downtown with the street lamps on]
dusk: [driving at dusk, a street at twilight, the sun is setting, early evening, at sunrise, the last
    light of the day, just before nightfall, as darkness falls, a dark evening, the sun has just dipped
    below the horizon, driving at the crack of dawn, late afternoon as it gets dark, eventide, the highway
    at sundown, evening twilight in the suburbs, golden hour, the blue hour before night, daylight is
    fading, driving at daybreak, the sky turns pink and the lamps come on, an evening commute, shortly
    after sunset, the sun sinks behind the hills, in the half-light]
fog: [driving in fog, a foggy road, a hazy morning, poor visibility, the road disappears into a grey veil,
  driving inside a cloud, a fog bank on the highway, smog in the city, visibility under 50 metres, vapour
    hangs over the road, fog but no rain, a fog-bound motorway, mist over the fields, foggy conditions,
  a hazy street, the valley is filled with fog, you can hardly see the car in front, murky weather, the
    distance dissolves into grey, a smoggy afternoon, morning fog on a coastal road, very limited sight
    distance]
rain: [driving in rain, driving under rain, a rainy day, a wet road, raindrops on the windscreen, it's
    raining cats and dogs, a thunderstorm, wipers at full speed, 'a dark, rainy day', spray from trucks,
  the heavens have opened, a passing shower, wet weather, rain on the lens, rainy weather on the motorway,
  it is pouring, rain-slicked streets, a summer thundershower, driving through puddles, monsoon season,
  water streaming down the windshield, a rain-soaked junction, tyres throwing up spray, everyone is carrying
    an umbrella, steady rainfall, a drenching wet afternoon]
snow: [driving in snow, a snow-covered road, it is snowing, a winter road, white flakes falling from the
    sky, a snowstorm, fresh powder on the street, a winter storm, everything is blanketed in white, an
    unploughed road, a snowy mountain pass, snowflakes in the air, the road is buried in snow, wintry
    conditions, slush on the street, after an overnight snowfall in the morning, a white Christmas, snowdrifts
    along the highway, Siberia in January, snow is coming down, a frozen white landscape]
sandstorm: [driving in sandstorm, a dust storm, blowing sand, a haboob, orange dusty air, Saharan dust
    haze, desert wind whipping up grit, a sand-storm on the highway, caught in a sandstorm, a desert dust
    storm, sand blowing across the highway, the air is thick with dust, a wall of dust, a duststorm in
    Arizona, yellow haze of desert sand, a Sahara storm, wind-blown sand, a dusty gale]
fire: [driving through fire, a wildfire, flames beside the road, a burning forest, fire and smoke, the
    hillside is alight, wildfire smoke and embers, a car on fire, a forest fire by the highway, escaping
    a bushfire, the town is ablaze, flames and smoke everywhere, trees burning on both sides, a blazing
    inferno, a fire on the road ahead, wildfire evacuation, a firestorm, houses going up in flames]
glare: [driving into the sun, sun glare, lens flare, blinded by the low sun, a backlit street, the sun
    shines straight into the camera, dazzling sunlight, squinting at the bright sun, harsh glare from
    the sun, the sun is in my eyes, heading straight towards the sun, strong sun flare, blinding sunshine,
  sunlight washing out the picture, shooting against the light, low winter sun dazzles the driver, sun
    rays hitting the lens, the camera is dazzled]
dirty-lens: [mud on the lens, a dirty lens, a grimy windscreen, the camera is covered in dirt, dust on
    the camera, a smudged camera, bugs splattered on the windshield, a camera that needs a wipe, lens
    soiling, blotches on the glass, a muddy camera, dirt on the windshield, a filthy lens, the lens is
    caked with mud, smears across the glass, a soiled sensor, road grime covers the camera, an unwashed
    windscreen, splashes of muck block the view, a dusty lens]
night + fog: [a foggy night, fog at night, 'midnight, and the road is misty', night driving with poor
    visibility, a misty night, fog after dark, a dark and foggy road, street lamps glowing in the fog]
night + rain: [a rainy night, wet streets after dark, a stormy night, night-time rain, driving at night
    in the rain, wet asphalt reflecting street lights at night]
night + snow: [a snowy night, a blizzard at night, a winter night, snow falling at night, a snow-covered
    street at midnight]
dusk + fog: [fog at dawn, a misty evening]
fog + rain: [rain and fog]
night + fire: [a wildfire at night]
light fog: [light fog, thin fog, a little fog, a faint mist, the fog is thin, slightly foggy, a thin mist,
  patchy fog, mild fog, a slight haze, just a touch of fog, barely any fog]
heavy fog: [dense fog, thick fog, very foggy, a pea-souper, fog so thick you cannot see, heavy fog, extremely
    dense fog, impenetrable fog, a thick blanket of fog, the densest fog imaginable]
light rain: [light rain, drizzle, a light shower, gentle rain, a few spots of rain]
heavy rain: [heavy rain, a downpour, raining hard, torrential rain, intense rainfall, it is raining heavily]
heavy snow: [heavy snowfall, a blizzard, a severe snowstorm, whiteout conditions]
night + heavy fog: [dense fog at night]
refused: [driving past elephants, a traffic jam, a fire truck, driving underwater, a flooded street, driving
    on a clear day, a sunny afternoon, a tunnel, roadworks ahead, driving on the moon, a bowl of soup,
  a muddy field, a deer on the road, no fog, a snow leopard, an oil painting, asdf qwerty, a red car,
  a crowd of protesters, driving in Tokyo, autumn leaves, a cracked windshield, giant spiders, a school
    zone, a herd of sheep blocks the road, driving through a car wash, a multi-storey car park, a marathon
    in the street, a fire station, zombies, driving on Mars, a pencil drawing, bright clear weather, a
    broken-down lorry, cherry blossom, a level crossing, a volcano, a swarm of locusts, a cat on the dashboard,
  driving on the left, an ambulance with sirens, a rainbow over the motorway, a construction site, purple
    unicorns, a road full of potholes, stock market prices]
dusk + rain: [a rainy evening, rain at sunset]
dusk + snow: [snow at dusk]
fog + snow: [snow and fog]
night + sandstorm: [a sandstorm at night]
night + dirty-lens: [a dirty lens at night]
night + fog + rain: ['a foggy, rainy night']
light snow: [light snow, a dusting of snow]
heavy sandstorm: [a severe sandstorm]
night + light fog: [light fog at night]
