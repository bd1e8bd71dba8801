package MasterHA::Command::Options;
use MasterHA::Class;
use re '/a';

# Reads a command line as MHA's Getopt::Long does: any case, one dash or two, any unique prefix. Getopt::Long itself
# cannot be used, because each flag that we add would make some abbreviation in somebody's script ambiguous.

use Carp                       ();
use List::Util                 qw(uniq);
use MasterHA::Config::Spelling qw(nearest distance);
use Types::Standard            qw(ArrayRef HashRef Str);

my %NUMBER = (
    i => [ qr/\A[-+]?\d+\z/,                 'a whole number' ],
    f => [ qr/\A[-+]?(?:\d+\.?\d*|\.\d+)\z/, 'a number' ],
);

# Getopt spec => default. A spec is name|alias, then nothing, =s, =i or =f; @ makes it repeatable.
has [qw(flags new_flags)] => ( is => 'ro', isa => HashRef, default => sub { {} } );

# Mistakes that MHA would have let pass, and mistakes that concern a flag of our own.
has [qw(problems errors)] => ( is => 'ro', isa => ArrayRef [Str], default => sub { [] } );

has [qw(_old _new)] => ( is => 'rw', isa => HashRef );

sub BUILD ( $self, $ ) {
    $self->_old( _by_name( $self->flags,     0 ) );
    $self->_new( _by_name( $self->new_flags, 1 ) );
    return;
}

sub parse ( $self, @words ) {
    while ( defined( my $word = shift @words ) ) {
        last if $word eq '--';
        my ( $name, $value ) = $word =~ /\A--?([^=]+)(?:=(.*))?\z/s;
        if    ( !defined $name )                                  { $self->_stray($word) }
        elsif ( my $flag = $self->_find( lc $name ) )             { $self->_take( $flag, $value, \@words ) }
        elsif ( !defined $value && @words && $words[0] !~ /\A-/ ) { shift @words }    # its value, perhaps a password
    }
    $self->_stray($_) for @words;
    return $self;
}

sub has_flag ( $self, $name ) {
    return !!( $self->_old->{$name} // $self->_new->{$name} );
}

sub value    ( $self, $name ) { return $self->_declared($name)->{value} }
sub is_given ( $self, $name ) { return $self->_declared($name)->{is_given} }

sub _declared ( $self, $name ) {
    return $self->_old->{$name} // $self->_new->{$name} // Carp::confess("The flag --$name is not declared");
}

sub _by_name ( $defaults, $is_new ) {
    my %by_name;
    for my $spec ( keys %$defaults ) {
        my ( $names, $type, $is_list ) = $spec =~ /\A([\w|?]+)(?:=([sif])(@)?)?\z/
            or Carp::confess("Bad flag spec $spec");
        my @names = split /\|/, $names;
        my %flag  = ( name => $names[0], type => $type, is_list => $is_list, is_new => $is_new, is_given => 0 );
        $by_name{$_} = \%flag for @names;
        $flag{value} = $defaults->{$spec};
    }
    return \%by_name;
}

sub _find ( $self, $name ) {
    my $new_name = $name =~ tr/-/_/r;
    my @matches  = _matches( $self->_old, $name );
    return $matches[0]                            if @matches == 1;
    return $self->_new->{$new_name}               if $self->_new->{$new_name};
    @matches = _matches( $self->_new, $new_name ) if !@matches;
    return $matches[0]                            if @matches == 1;
    return $self->_unknown($name)                 if !@matches;
    push $self->problems->@*,
        "--$name is ambiguous: it could be " . join( ' or ', sort map { "--$_->{name}" } @matches ) . '.';
    return undef;
}

sub _matches ( $flags, $name ) {
    return $flags->{$name} // uniq map { $flags->{$_} } grep { index( $_, $name ) == 0 } keys %$flags;
}

sub _unknown ( $self, $name ) {
    my $guess = nearest( $name =~ tr/-/_/r, keys $self->_old->%*, keys $self->_new->%* );

    # To carry on after --dryrun would be to do the real thing.
    my $list = $guess && $self->_new->{$guess} && distance( $name, $guess ) <= 2 ? $self->errors : $self->problems;
    push @$list, "Unknown options: --$name" . ( $guess ? " (did you mean --$guess?)" : '' );
    return undef;
}

sub _stray ( $self, $word ) {
    push $self->problems->@*, 'Unknown options: ' . $word =~ s/=.*/=.../sr . ' (a flag starts with --)';
    return;
}

sub _take ( $self, $flag, $value, $words ) {
    my ( $type,    $list ) = ( $flag->{type}, $flag->{is_new} ? $self->errors : $self->problems );
    my ( $pattern, $kind ) = ( $NUMBER{ $type // '' } // [ qr/\A/, 'a value' ] )->@*;
    return push @$list, "--$flag->{name} takes no value." if !$type && defined $value;
    if ( $type && !defined $value && @$words && $words->[0] =~ $pattern ) {
        $value = shift @$words;
    }
    elsif ( $type && ( !length $value || $value !~ $pattern ) ) {
        return push @$list, "--$flag->{name} needs $kind.";
    }

    $value            = !$type ? 1 : $NUMBER{$type} ? 0 + $value : $value;
    $flag->{value}    = $flag->{is_list} ? [ $flag->{is_given} ? $flag->{value}->@* : (), $value ] : $value;
    $flag->{is_given} = 1;
    return;
}

1;
