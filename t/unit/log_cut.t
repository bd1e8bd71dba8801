#!/usr/bin/env perl
use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib", "$FindBin::Bin/../../node/lib";
use Digest::MD5                  qw(md5_hex);
use List::Util                   qw(max sum);
use MasterHA::Node::Feed::Pieces qw(write_plain_log);
use MasterHA::Node::Gtid         qw(gtid_set);
use MasterHA::Node::Log::Events;
use MasterHA::Node::Log::Walk qw(walk);
use MasterHA::Node::Position  qw(compare_positions position_text);
use Test::Logs                qw(:all);
use Test::More;

# xt/make_logs tells the story of these logs: every kind of transaction, rotations of both logs, reconnects inside a
# transaction, checksums off and on, a restart and a crash of the master, and a relay log that ends torn.

seed();
is scalar samples(), 10, 'there are logs of five servers, with and without GTIDs';

for my $name ( samples() ) {
    my $sample = sample($name);
    my @all    = @{ $sample->{transactions} };

    # The replica started after the third transaction and never got all of the last; it already had number 900.
    my @received = grep { ( $_->{gtid} // q{} ) !~ /:900\z/ } @all[ 3 .. $#all - 1 ];
    subtest "$name: binlog"     => sub { check_source( $sample, $sample->{binlog}, \@all ) };
    subtest "$name: relay logs" => sub { check_source( $sample, $sample->{relay},  \@received ) };
    subtest "$name: gaps"       => sub { check_gaps($sample) };
    subtest "$name: in parts" =>
        sub { check_parts( $sample->{binlog}, \@all ); check_parts( $sample->{relay}, \@received ) };
    subtest "$name: pieces" => sub { check_pieces( $sample, \@all ) };
    for my $source ( [ binlog => \@all ], [ relay => \@received ] ) {
        subtest "$name: events from the $source->[0]"    => sub { check_events( $sample, @$source ) };
        subtest "$name: plain log from the $source->[0]" => sub { check_plain_log( $sample, @$source ) };
    }
    subtest "$name: mysqlbinlog" => sub { check_mysqlbinlog( $sample, \@all, \@received ) };
}
done_testing;

sub between {
    my ( $transactions, $from, $to ) = @_;
    return
        grep { compare_positions( start_of($_), $from ) >= 0 && !( $to && compare_positions( end_of($_), $to ) > 0 ) }
        @$transactions;
}

sub as_piece {
    my @answers = @_;
    return { kind => 'pieces', files => [ map { spew( scratch() . '/piece', $_->{piece} ) } @answers ] };
}

# Whether or not the walk is taken up where it paused.
sub check_parts {
    my ( $logs, $held ) = @_;
    my $whole = cut( $logs, start_of( $held->[0] ), end_of( $held->[-1] ) );
    for my $is_interrupted ( 0, 1 ) {
        my ( $at, $to, @parts ) = @$whole{qw(from end)};
        while ( compare_positions( $at, $to ) < 0 && @parts <= @$held ) {
            push @parts, request( cut => logs => $logs, from => $at, to => $to, most_bytes => 1 + int rand 500 );
            is_deeply $parts[-1]{from}, $at, 'a part starts where the last one ended' or return;
            $at = $parts[-1]{end};
            request( check_logs => logs => $logs ) if $is_interrupted;
        }
        cmp_ok scalar @parts, '>', 3, "the $logs->{kind} is cut in several parts";
        is_deeply [ map { $_->{problem} // () } @parts ], [],             'without a problem';
        is_deeply [ map { @{ $_->{gaps} } } @parts ],     $whole->{gaps}, 'with the same gaps';
        is join( q{}, map { events_in( $_->{piece} ) } @parts ), events_of( $logs, @$held ), 'and every event once';
        is events_in( cut( as_piece(@parts), @$whole{qw(from end)} )->{piece} ), events_of( $logs, @$held ),
            'and they read as one';
    }
    return;
}

sub check_source {
    my ( $sample, $logs, $held ) = @_;
    my $flavor = $sample->{name} =~ /mariadb/ ? 'mariadb' : 'mysql';
    my $whole  = cut( $logs, start_of( $held->[0] ) );
    is events_in( $whole->{piece} ), events_of( $logs, @$held ), 'the piece holds every event once, unchanged';
    my %expected = (
        problem      => undef,
        from         => start_of( $held->[0] ),
        end          => end_of( $held->[-1] ),
        last_commit  => end_of( $held->[-1] ),
        transactions => scalar @$held,
        torn         => $logs->{kind} eq 'relay' ? 1 : 0,
        flavor       => $flavor,
        gtids        => gtid_set( $flavor, join ',', map { $_->{gtid} // () } @$held )->text,
        bytes        => length $whole->{piece},
        md5          => md5_hex( $whole->{piece} ),
    );
    is_deeply { %$whole{ keys %expected } }, \%expected, 'and the answer describes it';

    my ( @boundaries, @inside );
    my %is_inside = map { position_text( start_of($_) ) => 1 }
        map { @{ $_->{events} }[ 1 .. $#{ $_->{events} } ] } @{ $sample->{transactions} };
    for my $position ( map { ( start_of($_), $_->{type} =~ /Rotate|Stop/ ? end_of($_) : () ) } @{ $sample->{events} } )
    {
        next if compare_positions( $position, $whole->{from} ) < 0 || compare_positions( $position, $whole->{end} ) > 0;
        push @{ $is_inside{ position_text($position) } ? \@inside : \@boundaries }, $position;
    }
    push @boundaries, $whole->{end};

    my @wrong;
    for my $index ( keys @boundaries ) {
        my ( $from, $to ) = @boundaries[ $index, $index + rand( @boundaries - $index ) ];
        my $answer = cut( $logs, $from, $to );
        push @wrong, join ' ', map( { position_text($_) } $from, $to ), $answer->{problem} // 'wrong events or end'
            if $answer->{problem}
            || compare_positions( $answer->{end}, $to )
            || events_in( $answer->{piece} ) ne events_of( $logs, between( $held, $from, $to ) );
    }
    is_deeply \@wrong, [], 'a cut can start at every boundary, and stops where it is told';

    my $is_in_gap = sub {
        my ($position) = @_;
        grep { compare_positions( $_->{from}, $position ) < 0 && compare_positions( $position, $_->{to} ) < 0 }
            @{ $whole->{gaps} };
    };
    @inside = grep { !$is_in_gap->($_) } @inside, map { at( $_->{file}, $_->{start} + 1 ) } @$held;
    @wrong  = grep {
        my $answer = cut( $logs, $_ );
        $answer->{transactions} || ( $answer->{problem} // q{} ) !~ /\Q${\ position_text($_) }\E is not on a boundary/
    } @inside;
    is_deeply \@wrong, [], 'but nowhere inside a transaction';

    my $short = cut( $logs, start_of( $held->[0] ), end_of( $held->[1]{events}[0] ) );
    is events_in( $short->{piece} ), events_of( $logs, $held->[0] ), 'a transaction that `to` would split is left out';
    like $short->{problem}, qr/not on a boundary/, '... as a problem';
    for my $beyond ( at( 2, 100_000 ), at( 6, 100_000 ), at( 7, 4 ) ) {
        my $answer = cut( $logs, $beyond );
        like $answer->{problem}, qr/beyond the end|not held/, position_text($beyond) . ' is nowhere';
        is $answer->{transactions}, 0, '... and nothing is sent';
        like cut( $logs, $whole->{from}, $beyond )->{problem}, qr/beyond the end/, '... nor can it be reached';
    }
    return;
}

sub check_gaps {
    my ($sample) = @_;
    my @all      = @{ $sample->{transactions} };
    my %final    = map { $_->{file} => $_ } @all;
    my @gaps =
        $sample->{name} =~ /mysql.*gtid/
        ? (
        ( map { { from => end_of( $final{"bin.00000$_"} ), to => at( $_ + 1, 4 ) } } 4, 5 ),
        map { { from => start_of($_), to => end_of($_) } } grep { $_->{gtid} =~ /:900\z/ } @all
        )
        : ();
    my $answer = cut( $sample->{relay}, start_of( $all[3] ) );
    is_deeply $answer->{gaps}, \@gaps, 'only what auto-position may have skipped is a gap';
    is_deeply [ map { $_->{from} } @{ cut( as_piece($answer), start_of( $all[3] ) )->{gaps} } ],
        [ map { $_->{from} } @gaps ], 'a piece remembers its gaps';
    is_deeply cut( $sample->{binlog}, at( 1, 4 ) )->{gaps}, [], 'a binlog has none';

    my $early = cut( $sample->{relay}, start_of( $all[1] ) );
    if ( $sample->{name} =~ /gtid/ ) {
        is_deeply $early->{gaps}[0], { from => start_of( $all[1] ), to => start_of( $all[3] ) },
            'what came before a start by GTID is a gap';
    }
    else {
        like $early->{problem}, qr/is not held.*starts at bin.000001:$all[3]{start}/,
            'what came before the start is not held';
        is $early->{transactions}, 0, '... and nothing is sent';
    }
    return;
}

sub check_pieces {
    my ( $sample, $all ) = @_;
    my $binlog = $sample->{binlog};
    my $first  = cut( $binlog, at( 1, 4 ), at( 3, 4 ) );
    for my $start ( at( 3, 4 ), start_of( $all->[ rand 10 ] ) ) {
        my $joined = cut( as_piece( $first, cut( $binlog, $start ) ), start_of( $all->[2] ) );
        is $joined->{problem},            undef, 'pieces that meet or overlap join up';
        is events_in( $joined->{piece} ), events_of( $binlog, @$all[ 2 .. $#$all ] ), '... with each transaction once';
    }
    my $apart = cut( as_piece( $first, cut( $binlog, at( 4, 4 ) ) ), at( 1, 4 ) );
    like $apart->{problem}, qr/after bin.000003:4 may be missing/, 'pieces that do not meet are a problem';
    is events_in( $apart->{piece} ), events_in( $first->{piece} ), '... and the cut stops before the hole';

    my $empty = cut( $binlog, at( 2, 4 ), at( 2, 4 ) );
    is_deeply [ @{ cut( as_piece($empty), at( 2, 4 ) ) }{qw(end last_commit problem)} ], [ at( 2, 4 ), undef, undef ],
        'an empty piece knows where it is';
    return;
}

# The events of these transactions as that kind of log holds them.
sub events_held {
    my ( $kind, @transactions ) = @_;
    return map { +{ %$_{qw(file start end)}, bytes => $_->{ $kind eq 'relay' ? 'relayed' : 'bytes' } } }
        grep { $kind eq 'binlog' || $_->{type} ne 'Annotate_rows' } map { @{ $_->{events} } } @transactions;
}

sub check_events {
    my ( $sample, $kind, $held ) = @_;
    my @rest   = @$held[ rand @$held .. $#$held ];
    my @first  = events_held( $kind, $rest[0] );
    my $pieces = as_piece( cut( $sample->{$kind}, start_of( $held->[0] ) ) );
    my $walker = walk( logs => $pieces, from => start_of( $first[ rand @first ] ), inside => ['from'] );
    my @read;
    while ( my $stretch = $walker->next_stretch ) {
        my $events = MasterHA::Node::Log::Events->new($stretch);
        while ( my $event = $events->next_event ) {
            my $bytes = $event->{log}->bytes( @$event{qw(offset length)} );
            push @read, { file => $stretch->{file}, %$event{qw(start end)}, bytes => $bytes };
        }
    }
    is_deeply \@read, [ events_held( $kind, @rest ) ], 'from any event, each comes with its place in the master';
    is_deeply [ $walker->problem, $walker->end ], [ undef, end_of( $held->[-1] ) ], 'up to the end';
    return;
}

sub check_plain_log {
    my ( $sample, $kind, $held ) = @_;
    my $pieces = as_piece( cut( $sample->{$kind}, start_of( $held->[0] ) ) );
    my @had    = grep { $_->{gtid} } @$held[ 0, 1 ];
    my @rest   = @$held[ @had .. $#$held ];
    my $have   = gtid_set( $sample->{name} =~ /mariadb/ ? 'mariadb' : 'mysql', join ',', map { $_->{gtid} } @had );
    my $log;
    my $write = sub {
        $log = q{};
        return write_plain_log( walk( logs => $pieces, @_ ), $have, sub { $log .= shift } );
    };

    is $write->( from => start_of( $held->[0] ) ), max(
        map {
            sum map { length $_->{bytes} }
                events_held( $kind, $_ )
        } @rest
        ),
        'the largest transaction is measured';
    my @events = split_events($log);
    is_deeply [ grep { vec( $_, 4, 8 ) != 15 } @events ], [ map { $_->{bytes} } events_held( $kind, @rest ) ],
        'the log has just those that are lacking';
    like join( q{}, map { vec( $_, 4, 8 ) == 15 ? 'F' : 'e' } @events ), qr/\A(?:Fe+){3,}\z/,
        'and a format description at its start and at each change, never two in a row';

    $write->( map { $_ => start_of( $held->[0] ) } qw(from to) );
    is_deeply [ map { vec $_, 4, 8 } split_events($log) ], [15], 'even when it is empty';
    like eval { $write->( from => end_of( $rest[0]{events}[0] ) ) } // $@, qr/inside a transaction/,
        'it never starts inside a transaction';
    return;
}

sub check_mysqlbinlog {
    my ( $sample, $all, $received ) = @_;
    my $build = $sample->{name} =~ s/-\w+\z//r;
    my ($program) =
        grep { -x } $build eq 'mariadb'
        ? map { "$_/mariadb-binlog" } split /:/, $ENV{PATH}
        : "$ENV{HOME}/.cache/masterha/$build/bin/mysqlbinlog";
    plan skip_all => "no mysqlbinlog of $build" if !$program;
    for my $source ( [ $sample->{binlog}, $all ], [ $sample->{relay}, $received ] ) {
        my ( $logs, $held ) = @$source;
        my $dir = scratch();
        spew( "$dir/piece", cut( $logs, start_of( $held->[0] ) )->{piece} );
        open my $output, '-|', $program, '--no-defaults', '--verify-binlog-checksum', "--local-load=$dir", "$dir/piece"
            or die "cannot run $program: $!\n";
        my @ends = map { /end_log_pos (\d+) .*\t(?:Anonymous_)?GTID\b/ ? $1 : () } readline $output;
        ok close $output, "it reads a piece from the $logs->{kind}";
        is "@ends", join( ' ', map { $_->{events}[0]{end} } @$held ), '... and finds every transaction';
    }
    return;
}
