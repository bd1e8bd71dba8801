use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::More;

BEGIN {
    plan skip_all => 'HTTP needs Mojolicious' if !eval { require Mojo::DOM } && !$ENV{CI};
}

use Encode qw(decode);
use Mojo::DOM;
use Test::Files qw(checkout read_file run_program scratch write_file);
use Test::Http  qw(get get_json move_facts server_row start_http state_of write_move write_view outlook_fields);
use Test::Peers qw(need_peer);

# What the server answers, for work dirs that are written here.

my $ODD      = qq{<script>alert("\xC3\xA9 \\ & '")</script>};
my $ODD_APP  = qq{a.<b> "\xC3\xA9"\\#};
my $ODD_PATH = 'a.%3Cb%3E%20%22%C3%A9%22%5C%23';
my $http     = start_http( [ 'shop', 'absent', $ODD_APP ] );

sub answer ( $path, %options ) {
    my $response = get( $http, $path, %options );
    return "$response->{status} " . ( $response->{content} // q{} ) =~ s/\n\z//r;
}

sub page ($path) {
    return Mojo::DOM->new( decode( 'UTF-8', get( $http, $path )->{content}, Encode::FB_CROAK ) );
}

sub with_db2 (%fields) {
    return write_view( shop => servers => [ server_row(1), server_row( 2, %fields ) ] );
}

subtest 'which server is meant' => sub {
    my %second = ( hostname => 'db3', ip => 'fd00::3' );
    write_view(
        shop => servers => [
            server_row( 1, hostname => 'db1.example.com' ),
            server_row(2),
            server_row( 3, %second ),
            server_row( 4, %second, port => 3307 )
        ]
    );
    is answer("/master/shop/$_"), '200 master', $_
        for qw(db1.example.com DB1.example.com:3306 192.0.2.1 192.0.2.1:3306);
    is answer('/master/shop/db2'), '503 not the master: db1.example.com:3306 is', 'a replica is not the master';
    is answer('/replica/shop/%5Bfd00:0::3%5D:3307'), '200 replica',               'IPv6, in any spelling';
    like answer('/replica/shop/db3'),           qr/\A400 .*give the port/,   'one of two instances is not guessed';
    like answer('/master/shop/192.0.2.1:3307'), qr/\A404 .*no such server/,  'another port';
    like answer('/master/other/db1'),           qr/\A404 .*no such cluster/, 'another cluster';
    like answer('/master/shop'),                qr/\A400 Name the server/,   'no server';

    my %state =
        map { $_ => { 'X-Haproxy-Server-State' => "UP 2/3; address=192.0.2.$_; port=3306; name=x/y; node=lb" } } 1, 2;
    is answer( '/master/shop', headers => $state{1} ), '200 master', "HAProxy's header names the master";
    like answer( '/master/shop', headers => $state{2} ), qr/\A503/, 'or a replica';
};

subtest 'when in doubt, not the master' => sub {
    my $view = write_view('shop');
    is answer('/master/shop/db1'), '200 master', 'a fresh view';
    utime( ( time - 3700 ) x 2, $view->path );
    is answer('/master/shop/db1'), q{503 not the master: the manager's view is stale}, 'a stale one';
    like answer('/replica/shop/db2'), qr/\A503 .*stale/, 'which knows no replica either';
    ok !get_json( $http, '/status/shop' )->{can_fail_over}, 'and promises no failover';
    unlike get( $http, '/metrics' )->{content}, qr/server="/, 'and shows Prometheus no server';

    for my $trouble ( [ state => 'dead' ], [ is_writable => 0 ] ) {
        write_view( shop => servers => [ server_row( 1, @$trouble ) ] );
        like answer('/master/shop/db1'), qr/\A503/, "a master with @$trouble";
    }
    is answer('/master/absent/db1'), '503 not the master: no manager is running', 'no view';

    write_file( $view->path, '{"format":' );
    like answer('/master/shop/db1'), qr/\A503 .*cannot be read/, 'a damaged view';
    is_deeply [ map { $_->{status} } @{ get_json( $http, '/status' )->{clusters} } ],
        [qw(NOT_RUNNING NOT_RUNNING UNREADABLE)],
        'which troubles no other cluster';

    write_view('shop');
    my %facts   = move_facts();
    my $journal = MasterHA::State::Journal->draft( state_of('shop'), 'switchover' );
    $journal->note( old_master => $facts{commit}{new_master} );
    is answer('/master/shop/db1'), '200 master', 'a switchover that may still be undone changes nothing';
    $journal->note( commit => { new_master => $facts{old_master} } );
    like answer('/master/shop/db1'), qr/\A503/, 'one that has committed does, before the manager knows';
    like page('/clusters/shop')->at('.findings')->all_text, qr/A switchover away from db1:3306/, 'and is on the page';
    state_of('shop')->remove('journal.json');
};

subtest 'replicas' => sub {
    for my $case (
        [ '200 replica',          '?max_lag=5', lag          => 5 ],
        [ '200 replica',          q{},          lag          => 600 ],
        [ 'it is 6 s behind',     '?max_lag=5', lag          => 6 ],
        [ 'its lag is unknown',   '?max_lag=5', lag          => undef ],
        [ 'not replicating',      q{},          is_applying  => 0 ],
        [ 'not replicating',      q{},          is_receiving => 0 ],
        [ 'does not answer',      q{},          state        => 'refusing' ],
        [ 'outside the topology', q{},          role         => 'retired' ],
        [ '400 The only',         '?max_lag=soon' ],
        [ '400 The only',         '?maxlag=5' ],
        )
    {
        my ( $expected, $query, %fields ) = @$case;
        with_db2(%fields);
        like answer("/replica/shop/db2$query"), $expected =~ /\A\d/ ? qr/\A$expected/ : qr/\A503 .*$expected/,
            join q{ }, $expected, $query, keys %fields;
    }
    like answer('/replica/shop/db1'), qr/\A503 .*it is the master/, 'the master is none';
};

subtest 'it only reads, and only what it should' => sub {
    like answer( '/status', method => $_ ), qr/\A405/, $_ for qw(POST PUT DELETE);
    is get( $http, '/master/shop/db1', method => 'HEAD' )->{status}, 200, 'HEAD';
    like answer($_), qr/\A404/, $_ for qw(/favicon.ico /mojo/logo-white.png /page /status/..%2Fshop /clusters/nope);
    is get( $http, '/master/shop/db1' )->{headers}{'cache-control'}, 'no-store', 'no proxy keeps an answer';
};

subtest 'JSON' => sub {
    write_view( shop => servers => [ server_row(1), server_row( 2, lag => 7 ), server_row(3) ], outlook_fields() );
    write_move( shop => failover => move_facts(), record => { private => 'not-for-clients' } );
    write_move( shop => rejoin   => server               => { id      => '192.0.2.2:3306' } );
    is scalar @{ get_json( $http, '/status/shop' )->{moves} }, 1, 'a rejoin is no move';
    write_move( shop => switchover => move_facts( exit_code => 1, error => 'it was undone' ), commit => undef );

    my $text = get( $http, '/status/shop' )->{content};
    like $text, qr/\Q$_\E/, $_
        for '"can_fail_over":true', '"lag":7', '"writer":"db1:3306"', '"source":"db1:3306"', '"paused":null';
    unlike $text, qr/not-for-clients/, 'only named fields get out';
    my @moves = @{ get_json( $http, '/status/shop' )->{moves} };
    is_deeply [ map { [ @$_{qw(operation result old_master new_master loss)} ] } @moves ],
        [ [ qw(switchover failed db2:3306), undef, undef ], [ qw(failover completed db2:3306 db1:3306), 'none lost' ] ],
        'the moves, newest first';
    is_deeply $moves[1]{timeline}[0], { step => 'prepare', ms => 21.5 }, 'with their timelines';
    is_deeply get_json( $http, '/status' )->{clusters}[-1]{moves}, [ $moves[0] ], 'the list has only the newest';

    my %documented = map { $_ => 1 } read_file( checkout('docs/http.md') ) =~ /`(\w+)`/g;
    my @fields     = $text                                                 =~ /"(\w+)":/g;
    is_deeply [ grep { !$documented{$_}++ } @fields ], [], 'every field is in the manual';
};

subtest "users' text stays text" => sub {
    write_view(
        $ODD_APP,
        servers => [
            server_row( 1, version  => $ODD ),
            server_row( 2, hostname => $ODD, state => 'dead', error => "$ODD\xFF" )
        ],
        obstacles => [ { code => 'paused', text => $ODD } ],
        warnings  => [ { code => 'x',      text => $ODD } ],
        alarms    => [ { at   => time,     text => $ODD } ],
        paused    => { by => 'operator', reason => $ODD, since => time },
    );
    my %outcome = ( error => $ODD, notes => ["WARN: $ODD"], replicas => [ { label => $ODD, error => $ODD } ] );
    write_move(
        $ODD_APP,
        failover => move_facts( %outcome, timeline => [ { step => $ODD, ms => 1 } ] ),
        reason   => $ODD
    );

    my $text = decode( 'UTF-8', $ODD );
    is get_json( $http, "/status/$ODD_PATH" )->{servers}[1]{error}, "$text\x{FFFD}", 'in JSON';
    for my $path ( '/', "/clusters/$ODD_PATH" ) {
        my $page = page($path);
        is $page->find('script, h2 b, td b, title b')->size, 0,             "$path has none of their tags";
        is $page->at('.timeline span')->attr('title'),       "$text: 1 ms", 'an attribute is whole';
        is $page->find('.cluster')->first( sub { $_->at('h2')->text =~ /</ } )->find('.findings li')
            ->grep( sub { index( $_->text, $text ) >= 0 } )->size, 6,
            'and so is each text';
    }
};

subtest 'the page' => sub {
    write_view(
        shop => servers => [
            server_row(1),
            server_row( 2, lag    => 300 ),
            server_row( 3, source => 2 ),
            server_row( 4, source => 5 ),
            server_row( 5, source => 4 )
        ]
    );
    my $page = page('/clusters/shop');
    is $page->at('h2 .badge')->text, 'Ready to fail over', 'says whether it could fail over';
    my %place = map { $_->at('.name')->text => [ $_->attr('transform') =~ /([\d.]+)/g ] } $page->find('g.server')->each;
    is scalar keys %place, 5, 'draws each server, a ring too';
    ok $place{'db1:3306'}[0] < $place{'db2:3306'}[0] && $place{'db2:3306'}[0] < $place{'db3:3306'}[0],
        'after its source';
    is $page->at('td[data-title=Lag] .warn')->text,    '5 min',         'has the lag';
    is $page->at('.steps li')->all_text =~ s/\s+\z//r, 'prepare 22 ms', 'has the timelines';
    is_deeply [ grep { m{//} } $page->find('[href], [src]')->map( sub { $_->attr('href') // $_->attr('src') } )->each ],
        [],
        'and needs nothing from elsewhere';
    like page('/')->at('#overview h2')->text, qr/3 clusters, 2 to look at/, 'many clusters get an overview';
};

subtest 'Prometheus' => sub {
    write_view(
        shop        => semi_sync => 0,
        protections => [ { name => 'fence', against => 'two writers', available => 0 } ],
        servers     => [
            server_row(1),
            server_row( 2, lag => 300 ),
            server_row( 3, is_writable => 1, downtime => { until => 1 } )
        ]
    );
    my $metrics = get( $http, '/metrics' )->{content};
    like $metrics, qr/^\Q$_\E$/m, $_
        for 'masterha_can_fail_over{app="shop"} 1', 'masterha_manager_up{app="absent"} 0',
        'masterha_replica_lag_seconds{app="shop",server="db2:3306"} 300',
        'masterha_writers{app="shop"} 2', 'masterha_semi_sync{app="shop"} 0',
        'masterha_protection{app="shop",name="fence",against="two writers"} 0',
        'masterha_server_downtime{app="shop",server="db3:3306"} 1',
        'masterha_last_move_duration_seconds{app="shop",operation="failover"} 0.21',
        'masterha_last_failover_loss{app="shop",verdict="none lost"} 1';

    my %served = map { $_ => 1 } $metrics =~ /^(masterha_\w+)/mg;
    is_deeply [ grep { !$served{$_} } read_file( checkout('samples/prometheus/alerts.yml') ) =~ /(masterha_\w+)/g ], [],
        'the sample alerts use only these metrics';
    is_deeply [ grep { read_file( checkout('docs/http.md') ) !~ /`$_`/ } sort keys %served ], [],
        'and the manual has them all';

    subtest promtool => sub {
        my @promtool = need_peer('promtool');
        for my $case (
            [ $metrics, qw(check metrics) ],
            [ q{},      qw(check config), checkout('samples/prometheus/prometheus.yml') ],
            [ q{},      qw(test rules),   checkout('t/data/prometheus_alerts.yml') ],
            )
        {
            my ( $input, @arguments ) = @$case;
            my $run = run_program( $input, @promtool, @arguments );
            is $run->{exit}, 0, "@arguments[ 0, 1 ]" or diag $run->{out}, $run->{err};
        }
    };
};

$http->keep_alive;
unlike read_file( scratch('http.log') ), qr/warning/, 'the server had no complaint';

done_testing;
