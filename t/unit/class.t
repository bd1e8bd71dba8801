#!/usr/bin/env perl
use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../../lib";
use Test::More;

our $EAGER;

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

    has eager => ( is => 'ro', isa => Int, default => sub ($self) { $EAGER // 0 } );

    has part => ( is => 'lazy', isa => 'Sample', from => [qw(source fixed)] );

    sub _build_built ($self) { return $self->source }
}

my %way = (
    fixed  => sub { Sample->new( fixed => @_ )->fixed },
    second => sub { Sample->new->second(@_) },
    eager  => sub { local $EAGER = shift; Sample->new->eager },
    inner  => sub { Sample->new->_set_inner(@_) },
);
for my $name (qw(built named inline defaulted)) {
    $way{$name} = sub { Sample->new( source => @_ )->$name };
}
for my $name ( sort keys %way ) {
    is $way{$name}->(7), 7, "$name takes a value of its type";
    like eval { $way{$name}->('seven') } // $@, qr/\ASample's $name: .*"seven".*Int/, 'and no other';
}
is_deeply + { Sample->new( source => 1, fixed => 2, first => 3 )->part->%{qw(source fixed first)} },
    { source => 1, fixed => 2, first => undef }, 'a part gets the attributes that it names, and no other';
like eval { Sample->new( fixd => 1 ) } // $@, qr/\ASample has no attribute fixd/, 'a misspelt argument is refused';
like eval { Sample::has( constant => is => 'ro', isa => Sample::Int, default => 'seven' ) } // $@, qr/"seven".*Int/,
    'and so is a constant default of the wrong type';

done_testing;
