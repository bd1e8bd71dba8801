use v5.26;
use warnings;
use experimental 'signatures';

# The status page in real Chromium. SCREENSHOTS=DIR keeps a picture of each case; one.png is docs/status-page.png.

use FindBin;
use lib map { "$FindBin::Bin/../$_" } qw(lib node/lib t/lib);
use MasterHA::State::Repairs qw(save_repair);
use Test::Chromium;
use Test::Cluster::Util qw(find_program);
use Test::Files         qw(write_file);
use Test::Http          qw(move_facts outlook_fields server_row start_http state_of write_move write_upkeep write_view);
use Test::More;

my $program = $ENV{CHROMIUM} // find_program('chromium') // plan skip_all => 'install chromium, or name it in CHROMIUM';

my $MARKUP = q{<img src=x onerror="document.title='ran'"><script>document.title='ran'</script>};
my $LONG   = 'orders-replica-03.mysql.eu-central-1.internal.example.com';

write_view(
    'shop',
    servers => [
        map {
            server_row(
                $_,
                site => $_ < 3 ? 'fra' : 'ams',
                $_ == 3 ? ( lag => 2, position => '3e11fa47:1-48190' ) : ()
            )
        } 1 .. 3
    ],
    outlook_fields()
);
write_move( shop => failover => move_facts() );
save_repair(
    state_of('shop'),
    id    => '192.0.2.2:3306',
    label => 'db2(192.0.2.2:3306)',
    kind  => 'rejoin',
    text  => 'It was rejoined as a replica.'
);

my %DEAD = (
    state => 'dead',
    error => 'cannot connect: Connection refused',
    map { $_ => undef } qw(version position semi_sync is_writable)
);
my %STATES = (
    two  => [ servers => [ server_row(1),                     server_row( 2, is_writable => 1 ), server_row(3) ] ],
    none => [ servers => [ server_row( 1, is_writable => 0 ), map { server_row($_) } 2,          3 ] ],
    dead => [
        status  => 'PING_FAILED',
        servers => [ server_row( 1, %DEAD ), map { server_row( $_, is_receiving => 0, lag => undef ) } 2, 3 ]
    ],
    stale => [],
);
for my $app ( sort keys %STATES ) {
    my $view = write_view( $app, outlook_fields(), @{ $STATES{$app} } );
    utime time - 4000, time - 4000, $view->path if $app eq 'stale';
    write_move( $app => failover => move_facts() );
}
write_upkeep('dead');
my @HEALTHY = map { sprintf 'app%02d', $_ } 1 .. 93;
write_view( $_, outlook_fields() ) for @HEALTHY;

write_view(
    'orders',
    servers => [
        server_row( 1, version      => '10.11.6-MariaDB-0+deb12u1-log' ),
        server_row( 2, role         => 'retired', %DEAD ),
        server_row( 3, hostname     => $LONG,     lag => 412 ),
        server_row( 4, is_receiving => 0, lag => undef, downtime => { until => time + 7200, reason => 'new disk' } ),
        server_row( 5, source       => 3, lag => 3604,  delay    => 3600 ),
    ],
    obstacles => [ { code => 'flap_guard', text => 'The last failover was 12 minutes ago.' } ],
    warnings  => [ { code => 'markup',     text => $MARKUP } ],
    alarms    => [ { at   => time,         text => 'db2 came back writable, and was made read-only.' } ],
);
write_move( orders => failover => move_facts() ) for 1 .. 2;
write_move(
    orders => switchover => move_facts( exit_code => 1, error => 'A transaction did not end in time' ),
    commit => undef,
    reason => undef
);
write_move(
    orders => failover => move_facts(
        exit_code => 10,
        is_fenced => 0,
        loss      => { verdict => 'unknown', reason => 'its host cannot be reached over SSH' },
        replicas  => [ { label => 'db4(192.0.2.4:3306)', error => 'its applier has stopped' } ],
    )
);
write_view(
    billing   => paused => { by => 'operator', since => time },
    obstacles => [ { code => 'paused', text => 'Paused for a kernel upgrade.' } ]
);

my $http    = start_http( [ qw(shop orders billing archive), keys %STATES ] );
my $hundred = start_http( [ qw(shop orders billing), keys %STATES, @HEALTHY ] );
my $root    = 'http://' . $http->listen;
my $browser = Test::Chromium->new( program => $program );

my $MISFITS = <<'JS';
[...document.querySelectorAll('svg')].flatMap(svg => {
    const boxes = [...svg.querySelectorAll('.server')], place = node => node.getBoundingClientRect();
    const within = (a, b) => a.left >= b.left && a.right <= b.right && a.top >= b.top && a.bottom <= b.bottom;
    const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    return boxes.filter(box => {
        const frame = place(box.querySelector('rect'));
        return !within(frame, place(svg))
            || [...box.querySelectorAll('text')].some(text => text.textContent && !within(place(text), frame))
            || boxes.some(other => other != box && overlap(place(other), frame));
    }).map(box => box.querySelector('.name').textContent);
})
JS

# What the eye gets: the texts of all that is painted green, or red.
my $PAINTED = <<'JS';
(hue => [...document.querySelectorAll('main *')].filter(node => {
    const style = getComputedStyle(node);
    return node.checkVisibility() && [style.color, style.backgroundColor, style.stroke].some(colour => {
        const [red, green, blue] = (colour.match(/[\d.]+/g) || [0, 0, 0]).map(Number);
        return hue == 'green' ? green > Math.max(red, blue) + 10 : red > 1.4 * green && Math.abs(green - blue) < 15;
    });
}).map(node => node.textContent.trim()))
JS

my ( $PHONE, $DARK ) = ( [ width => 390 ], [ scheme => 'dark' ] );
my $all = 'http://' . $hundred->listen . '/';
for my $case (
    [ one       => "$root/clusters/shop", 3, green => 'db1:3306 takes writes' ],
    [ one_phone => "$root/clusters/shop", 3, green => 'db1:3306 takes writes', @$PHONE ],
    [ two       => "$root/clusters/two",  3, red   => 'Two servers take writes: db1:3306 and db2:3306' ],
    [ two_dark  => "$root/clusters/two",  3, red   => 'writable', @$PHONE, @$DARK ],
    [ none  => "$root/clusters/none",     3, red => 'Nobody takes writes: the master db1:3306 is read-only' ],
    [ dead  => "$root/clusters/dead",     3, red => 'down' ],
    [ stale => "$root/clusters/stale",    3, red => 'It is unknown who takes writes: what the manager knows is stale' ],
    [ dark  => "$root/clusters/orders",   5, green              => 'db1:3306 takes writes', @$DARK ],
    [ dark_phone    => "$root/clusters/orders", 5,        green => 'db1:3306 takes writes', @$DARK, @$PHONE ],
    [ many          => "$root/",                8 + 23,   green => 'Ready to fail over' ],
    [ hundred       => $all,                    100 + 20, green => 'Ready to fail over' ],
    [ hundred_phone => $all,                    100 + 20, green => 'Ready to fail over', @$PHONE ],
    )
{
    my ( $name, $url, $rows, $hue, $text, %how ) = @$case;
    subtest $name => sub {
        $browser->visit( $url, %how );
        is $browser->evaluate('document.querySelectorAll("td.name").length'), $rows,
            'every server and cluster has its row';
        ok( ( grep { $_ eq $text } @{ $browser->evaluate("$PAINTED('$hue')") } ), "in $hue: $text" );
        is_deeply $browser->evaluate("$PAINTED('green')"), [], 'nothing is green' if $hue eq 'red';
        is $browser->evaluate('getComputedStyle(document.body).backgroundColor') =~ /\(\d\d,/ ? 'dark' : undef,
            $how{scheme}, 'the scheme';
        is_deeply $browser->evaluate($MISFITS), [], 'a drawn server has a box of its own, which its name fits';
        ok $browser->evaluate(
            '[...document.querySelectorAll("table")].every(t => t.offsetWidth <= t.parentNode.clientWidth)'),
            'no table needs scrolling';
        ok $browser->evaluate('document.documentElement.scrollWidth <= innerWidth'), 'the page fits the window';
        is $browser->evaluate('getComputedStyle(document.querySelector(".timeline")).display'), 'flex',
            'the style applies';

        my @events = @{ $browser->events };
        is_deeply [
            grep { !/\Adata:/ }
            map { $_->{params}{request}{url} } grep { $_->{method} eq 'Network.requestWillBeSent' } @events
            ],
            [$url], 'nothing else is fetched';
        is_deeply [ map { $_->{params}{entry}{text} } grep { $_->{method} eq 'Log.entryAdded' } @events ], [],
            'the console is quiet';
        write_file( "$ENV{SCREENSHOTS}/$name.png", $browser->screenshot ) if $ENV{SCREENSHOTS};
    };
}

$browser->visit("$root/");
like $browser->evaluate('document.body.innerText'), qr/\Q$MARKUP\E/, 'markup in a text is shown as text';
is $browser->evaluate('document.title'), '(7) MasterHA', 'and does not run';

$browser->loading( sub () { $browser->evaluate('document.querySelector("#cluster-orders a[href^=clusters]").click()') }
);
is $browser->evaluate('document.querySelectorAll("article").length'), 4, 'a link leads to the rest of the history';

$browser->loading( sub () { write_view('orders') } );
is $browser->evaluate('document.querySelector("h2 .badge").innerText'), 'Ready to fail over',
    'the page reloads by itself';

my $COVER = 'getComputedStyle(document.querySelector("#outdated")).visibility';
is $browser->evaluate($COVER), 'hidden', 'a fresh page is not covered';
is $browser->evaluate("document.getAnimations()[0].currentTime = 31000; $COVER"), 'visible',
    'one that has not reloaded is';

$browser->visit($all);
is_deeply $browser->evaluate(
    '[...document.querySelectorAll("#overview td.name")].slice(0, 7).map(c => c.innerText.trim())'),
    [qw(two dead none stale billing app01 app02)], 'the worst come first';
$browser->loading( sub () { $browser->evaluate('document.querySelector("a[href$=app93]").click()') } );
is $browser->evaluate('document.title'), 'MasterHA: app93', 'a healthy one among many is a click away';

undef $browser;
done_testing;
