#!/usr/bin/env perl
use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib", "$FindBin::Bin/../../node/lib";
use MasterHA::Node::Log::Event qw(:all);
use MasterHA::Node::Log::Format;
use MasterHA::Node::Log::Walk qw(walk);
use Test::Logs                qw(:all);
use Test::More;

# Logs that our five servers do not write, or that are too big to keep, put together from real events.

seed();

sub format_of {
    my ($sample) = @_;
    return ( split_events( slurp("$sample->{dir}/bin.000001") ) )[0];
}

# Lays transactions (lists of events) end to end from $pos. Returns their bytes and the boundaries.
sub lay_out {
    my ( $pos, $transactions, $change ) = @_;
    my ( $bytes, @boundaries ) = ( q{}, $pos );
    for my $transaction (@$transactions) {
        for my $event (@$transaction) {
            my $placed = edit_event( $event, end_log_pos => $pos += length $event );
            $bytes .= $change ? $change->($placed) : $placed;
        }
        push @boundaries, $pos;
    }
    return $bytes, @boundaries;
}

sub transactions_of {
    my ($sample) = @_;
    return map {
        [ map { $_->{bytes} } @{ $_->{events} } ]
    } grep { $_->{file} eq 'bin.000001' } @{ $sample->{transactions} };
}

sub as_binlog {
    my ( $format, $bytes ) = @_;
    my $dir = scratch();
    vec( $format, 17, 8 ) = IN_USE_FLAG;
    spew( "$dir/bin.000001", MAGIC, $format, $bytes );
    return { kind => 'binlog', dirs => [$dir] };
}

sub as_relay_log {
    my ( $format, $pos, $bytes ) = @_;
    my ( $dir, $sent ) = ( scratch(), MasterHA::Node::Log::Format->parse($format)->patched );
    spew(
        "$dir/relay.000001", MAGIC,
        edit_event( $sent, server_id => 2 ),
        rotate_event( at( 1, $pos ), 1, 1 ),
        $sent, $bytes
    );
    return { kind => 'relay', dir => $dir, stem => 'relay', server_id => 2 };
}

sub finds_boundaries {
    my ( $logs, $what, @boundaries ) = @_;
    my @found = map {
        my $answer = cut( $logs, at( 1, $_ ) );
        $answer->{problem} // "$answer->{transactions} to $answer->{end}{pos}"
    } @boundaries;
    return is_deeply \@found, [ map { "$_ to $boundaries[-1]" } reverse keys @boundaries ],
        "$what: each boundary is found";
}

sub reads_to_find {
    my ( $logs, $pos ) = @_;
    my $reads  = 0;
    my $walker = walk( logs => $logs, from => at( 1, $pos ), to => at( 1, $pos ), on_read => sub { $reads++ } );
    $walker->next_stretch;
    return $walker->problem // $reads;
}

subtest 'MySQL 5.6 and 5.5 have no GTID events' => sub {
    my $sample       = sample('mysql-5.7.20-position');
    my @transactions = map { [ @$_[ 1 .. $#$_ ] ] } grep { $_->[1] !~ /XA / } transactions_of($sample);
    my $old_format   = sub {
        my ( $types, $footer ) = @_;
        my $format = substr( format_of($sample), 0, 76 + $types ) . $footer;
        vec( $format, 76 + 14, 8 ) = 57 + $types;
        substr $format, 9, 8, pack 'V V', length $format, 4 + length $format;
        return $footer ? edit_event($format) : $format;
    };

    my $format = $old_format->( 35, "\1crc." );
    my ( $bytes, @boundaries ) = lay_out( 4 + length $format, \@transactions );
    finds_boundaries( as_binlog( $format, $bytes ),                    '5.6 binlog',    @boundaries );
    finds_boundaries( as_relay_log( $format, $boundaries[0], $bytes ), '5.6 relay log', @boundaries );
    my $inside = $boundaries[-2] + length $transactions[-1][0];
    like cut( as_binlog( $format, $bytes ), at( 1, $inside ) )->{problem}, qr/not on a boundary/,
        'a statement after BEGIN is none';

    $format = $old_format->( 27, q{} );
    ( $bytes, @boundaries ) = ( q{}, 4 + length $format );
    for my $transaction (@transactions) {
        for my $event ( map { substr $_, 0, -4 } @$transaction ) {
            substr $event, 9, 8, pack 'V V', length $event, $boundaries[0] + length($bytes) + length $event;
            $bytes .= $event;
        }
        push @boundaries, $boundaries[0] + length $bytes;
    }
    finds_boundaries( as_binlog( $format, $bytes ), '5.5 binlog, which knows no checksums', @boundaries );
};

subtest 'MariaDB 11.4 writes end_log_pos 0 inside transactions' => sub {
    my $sample  = sample('mariadb-gtid');
    my $format  = format_of($sample);
    my @all     = transactions_of($sample);
    my %is_edge = map { substr( $_, 19, -4 ) => 1 } map { @$_[ 0, -1 ] } @all;
    my $zero =
        sub { my ($event) = @_; $is_edge{ substr $event, 19, -4 } ? $event : edit_event( $event, end_log_pos => 0 ) };
    my ( $bytes, @boundaries ) = lay_out( 4 + length $format, \@all, $zero );
    finds_boundaries( as_binlog( $format, $bytes ),                    'binlog',    @boundaries );
    finds_boundaries( as_relay_log( $format, $boundaries[0], $bytes ), 'relay log', @boundaries );
    ($bytes) = lay_out( $boundaries[0], \@all, sub { vec( $_[0], 4, 8 ) == ANNOTATE_ROWS_EVENT ? q{} : $zero->(@_) } );
    finds_boundaries( as_relay_log( $format, $boundaries[0], $bytes ), 'relay log without comments', @boundaries );
};

subtest 'end_log_pos wraps at 4 GB' => sub {
    for my $sample ( map { sample($_) } qw(mariadb-gtid mysql-8.4.2-gtid) ) {
        my ( $bytes, @boundaries ) = lay_out( 2**32 - 2000, [ transactions_of($sample) ] );
        my $logs = as_relay_log( format_of($sample), $boundaries[0], $bytes );
        finds_boundaries( $logs, "$sample->{name} relay log", @boundaries );
        my $piece = spew( scratch() . '/piece', cut( $logs, at( 1, $boundaries[0] ) )->{piece} );
        finds_boundaries( { kind => 'pieces', files => [$piece] }, '... and its piece', @boundaries );
    }
};

subtest 'a relay log that a feeder wrote' => sub {
    my $sample = sample('mysql-8.0.33-position');
    my ( $format, @all ) = ( format_of($sample), transactions_of($sample) );
    my $sent = MasterHA::Node::Log::Format->parse($format)->patched;
    my ( $before, undef, $end ) = lay_out( 1000, [ $all[0] ] );
    my ($after) = lay_out( 5000, [ $all[1] ] );
    my $filler = build_event(
        type        => IGNORABLE_EVENT,
        server_id   => 1,
        checksums   => 1,
        end_log_pos => 5000,
        body        => 'x' x ( 5000 - $end - 23 )
    );
    my $gap = [ { from => at( 1, $end ), to => at( 1, 5000 ) } ];
    for my $case (
        [ 'a jump that it had proved', rotate_event( at( 1, 5000 ), 1, 1, 'nothing' ) . $sent, [] ],
        [ 'a gap that it passed on',   rotate_event( at( 1, 5000 ), 1, 1, 'gap' ) . $sent,     $gap ],
        [ 'any other jump',            rotate_event( at( 1, 5000 ), 1, 1 ) . $sent,            $gap ],
        [ 'a filler',                  $filler,                                                $gap ],
        )
    {
        my ( $what, $between, $gaps ) = @$case;
        my $answer = cut( as_relay_log( $format, 1000, $before . $between . $after ), at( 1, 1000 ) );
        is_deeply [ @$answer{qw(transactions problem gaps)} ], [ 2, undef, $gaps ], $what;
    }
};

subtest 'finding a position does not read what lies before it' => sub {
    my $sample = sample('mariadb-gtid');
    my ( $format, $insert ) = ( format_of($sample), ( transactions_of($sample) )[3] );
    my $rows  = build_event( type => 23, server_id => 1, checksums => 1, body => 'x' x 30_000 );
    my @large = ( [ @$insert[ 0 .. 2 ], $rows, $insert->[-1] ] ) x 2000;
    my ( $bytes, @boundaries ) = lay_out( 4 + length $format, \@large );
    my ($drifting) =
        lay_out( $boundaries[0], \@large, sub { vec( $_[0], 4, 8 ) == ANNOTATE_ROWS_EVENT ? q{} : $_[0] } );
    for my $case (
        [ 'binlog',                     as_binlog( $format, $bytes ) ],
        [ 'relay log',                  as_relay_log( $format, $boundaries[0], $bytes ) ],
        [ 'relay log without comments', as_relay_log( $format, $boundaries[0], $drifting ) ],
        )
    {
        my ( $what, $logs ) = @$case;
        cmp_ok reads_to_find( $logs, $_ ), '<', 25, "$what: few of the 60 reads that a walk takes"
            for @boundaries[ -1, -2, -20 ];
        my $index = int rand @boundaries - 3;
        is cut( $logs, map { at( 1, $_ ) } @boundaries[ $index, $index + 3 ] )->{transactions}, 3,
            '... and anywhere else';
    }
};

subtest 'nor does finding one inside or behind a large transaction' => sub {
    my $sample = sample('mariadb-gtid');
    my ( $format, $insert ) = ( format_of($sample), ( transactions_of($sample) )[3] );
    my %common = ( server_id => 1, checksums => 1 );
    my $rows   = build_event( %common, type => 23,          body => 'x' x 30_000 );
    my $commit = build_event( %common, type => QUERY_EVENT, body => "\0" x 14 . 'COMMIT' );
    my ( $bytes, @boundaries ) = lay_out( 4 + length $format,
        [ ( [ @$insert[ 0 .. 2 ], $rows, $insert->[-1] ] ) x 1000, [ @$insert[ 0 .. 2 ], ($rows) x 50, $commit ] ] );

    # A walk from the start would come upon this.
    substr $bytes, $boundaries[10] - $boundaries[0] + 1000, 1, 'y';
    my $logs   = as_binlog( $format, $bytes );
    my $answer = cut( $logs, at( 1, $boundaries[-1] ) );
    is_deeply [ @$answer{qw(transactions end problem)} ], [ 0, at( 1, $boundaries[-1] ), undef ], 'behind it';
    my $walker = walk( logs => $logs, from => at( 1, $boundaries[-1] - length $commit ), inside => ['from'] );
    is( ( $walker->next_stretch // {} )->{start}, $boundaries[-2], 'inside it' );
};

subtest 'events inside a blob are only data' => sub {
    my $sample = sample('mariadb-gtid');
    my ( $format, $insert ) = ( format_of($sample), ( transactions_of($sample) )[3] );
    my @around = ($insert) x 50;
    my ( undef, @boundaries ) = lay_out( 4 + length $format, \@around );
    my $fake    = [ map { edit_event( $_, server_id => 666 ) } @$insert ];
    my $blob    = join q{}, ( ( lay_out( $boundaries[40], [ ($fake) x 5 ] ) )[0] ) x 200;
    my $rows    = build_event( type => 23, server_id => 1, checksums => 1, body => $blob );
    my ($bytes) = lay_out(
        $boundaries[0],
        [ @around, [ @$insert[ 0 .. 2 ], $rows, $insert->[-1] ], $insert ],
        sub { vec( $_[0], 4, 8 ) == ANNOTATE_ROWS_EVENT ? q{} : $_[0] }
    );
    my $answer = cut( as_relay_log( $format, $boundaries[0], $bytes ), map { at( 1, $_ ) } @boundaries[ 44, 45 ] );
    is_deeply [ @$answer{qw(transactions problem)},
        grep { unpack( 'x5 V', $_ ) == 666 } split_events( $answer->{piece} ) ],
        [ 1, undef ], 'the real transaction is cut, not the one that claims its position';
};

subtest 'an event larger than the buffer' => sub {
    my $sample = sample('mysql-9.6.0-gtid');
    my ( $format, $insert ) = ( format_of($sample), ( transactions_of($sample) )[3] );
    my $rows = build_event( type => 30, server_id => 1, checksums => 1, body => 'x' x 3_500_000 );
    my ( $bytes, $start, $second ) =
        lay_out( 4 + length $format, [ $insert, [ @$insert[ 0 .. 2 ], $rows, $insert->[-1] ] ] );
    ok substr( cut( as_binlog( $format, $bytes ), at( 1, $start ) )->{piece}, -length $bytes ) eq $bytes,
        'is copied whole';
    substr $bytes, -100, 1, 'y';
    my $answer = cut( as_binlog( $format, $bytes ), at( 1, $start ) );
    like $answer->{problem}, qr/checksum is wrong/, 'is checked to its end';
    cmp_ok $answer->{bytes}, '<', 1000, '... before any of it is sent';
};

done_testing;
