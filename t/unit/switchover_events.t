use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib map { "$FindBin::Bin/../$_" } qw(lib ../lib ../node/lib);
use Test::More;

use MasterHA::Error qw(attempt error_kind);
use MasterHA::Server::Events;

# How a switchover finds out beforehand whether its account may move the events.

my @said;

# A server that fails each statement that matches, with that error.
package Refusing {    ## no critic (ProhibitMultiplePackages, RequireFilenameMatchesPackage)
    sub twin    ($self) { return $self }
    sub connect ($self) { return $self }    ## no critic (ProhibitBuiltinHomonyms)
    sub label   ($self) { return 'db1' }

    sub rows ( $self, $sql ) {
        push @said, $sql;
        MasterHA::Error::fail_on(
            'db1', 'no',
            kind   => $self->{number} ? 'sql' : 'unreachable',
            number => $self->{number}
        ) if $sql =~ $self->{statement};
        return;
    }
}

my @EVENTS =
    map {
    +{ db => 'app', name => "`app`.`$_->[0]`", definer => $_->[1], charset => 'latin1', collation => 'latin1_bin' }
    } [ hourly => 'a@%' ], [ nightly => 'a@%' ], [ weekly => 'b@%' ];

sub why_denied ( $statement, $number, $events = \@EVENTS ) {
    @said = ();
    my $server = bless { statement => $statement, number => $number }, 'Refusing';
    return MasterHA::Server::Events->new( server => $server )->why_denied(@$events);
}

is why_denied( qr/\AALTER/, 1539 ), undef,                         'an event that is not found was not denied';
is $said[0],                        'SET SESSION sql_log_bin = 0', 'nothing is logged';
is_deeply [ grep { /\AALTER/ } @said ],
    [ map { "ALTER DEFINER = `$_`\@`%` EVENT `app`.masterha_no_event_$$ DISABLE" } qw(a b) ],
    'each definer is tried once, and no real event is named';

is why_denied( qr/sql_log_bin/, 1227 ), 'no',  'the account may not keep a change out of the binlog';
is why_denied( qr/= `b`/,       1227 ), 'no',  'or not name one of the definers';
is why_denied( qr/\AALTER/,     1044 ), 'no',  'or not alter events in that database';
is why_denied( qr/\AALTER/,     1290 ), undef, 'super_read_only is no reason to refuse';
is error_kind( attempt { why_denied( qr/./, undef ) } ), 'unreachable', 'a lost server is not taken for consent';
is_deeply [ why_denied( qr/./, 1227, [] ), @said ], [undef], 'without events nothing is asked';

done_testing;
