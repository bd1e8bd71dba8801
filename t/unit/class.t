#!/usr/bin/env perl
use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../../lib";
use Test::More;

package Sample {
    use MasterHA::Class;
    use Types::Standard qw(Int);

    has source             => ( is => 'ro' );
    has fixed              => ( is => 'ro',   isa => Int );
    has [qw(first second)] => ( is => 'rw',   isa => Int );
    has inner              => ( is => 'rwp',  isa => Int );
    has built              => ( is => 'lazy', isa => Int );
    has named              => ( is => 'rw',   isa => Int, lazy    => 1, builder => 'source' );
    has inline             => ( is => 'lazy', isa => Int, builder => sub ($self) { $self->source } );
    has defaulted          => ( is => 'ro',   isa => Int, lazy    => 1, default => sub ($self) { $self->source } );

    sub _build_built ($self) { return $self->source }
}

my %way = (
    fixed  => sub { Sample->new( fixed => @_ )->fixed },
    second => sub { Sample->new->second(@_) },
    inner  => sub { Sample->new->_set_inner(@_) },
);
for my $name (qw(built named inline defaulted)) {
    $way{$name} = sub { Sample->new( source => @_ )->$name };
}
for my $name ( sort keys %way ) {
    is $way{$name}->(7), 7, "$name takes a value of its type";
    like eval { $way{$name}->('seven') } // $@, qr/\ASample's $name: .*"seven".*Int/, 'and no other';
}
like eval { Sample->new( fixd => 1 ) } // $@, qr/\ASample has no attribute fixd/, 'a misspelt argument is refused';

done_testing;
