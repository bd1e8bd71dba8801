#!/usr/bin/perl
use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../../node/lib";
use MasterHA::Node::Feed::Had qw(had_in);
use Test::More;

sub parts ($text) {
    return map { [ split /-/ ] } split ' ', $text;
}

sub Stream::next_stretch ($self) { return shift @$self }

# The stream, the replica's position, what else is known, and what it is then sent.
for my $case (
    [ 'rising numbers',                  '0-1-5 0-1-6 0-1-7',       '0-1-6',       {},                 '0-1-7' ],
    [ "another server's lower numbers",  '0-9-1 0-9-2',             '0-1-50',      {},                 '0-9-1 0-9-2' ],
    [ 'a higher number that came first', '0-1-50 0-9-1 0-1-51',     '0-9-1',       {},                 '0-1-51' ],
    [ "the same server's lower numbers", '0-1-1 0-1-2',             '0-1-50',      { is_placed => 1 }, '0-1-1 0-1-2' ],
    [ 'each domain by itself',           '0-1-5 1-1-1 0-1-6 1-1-2', '0-1-4,1-1-2', { is_placed => 1 }, '0-1-5 0-1-6' ],
    [ 'ahead of the stream',             '0-1-5 0-2-6 0-2-7',       '0-2-9',       {},                 q{} ],
    [ '... as only its binlog shows',    '0-1-5 0-1-6',             '0-2-9',       { logged => '0-1-6,0-2-9' }, q{} ],
    )
{
    my ( $name, $stream, $position, $known, $sent ) = @$case;
    no warnings qw(once redefine);    ## no critic (ProhibitNoWarnings)
    local *MasterHA::Node::Feed::Had::walk_pieces = sub (@) {
        bless [ map { +{ gtids => [$_] } } parts($stream) ], 'Stream';
    };
    my $had = had_in( { flavor => 'mariadb', %$known }, $position );
    is join( ' ', map { join '-', @$_ } grep { !$had->has(@$_) } parts($stream) ), $sent, $name;
}

done_testing;
