package MasterHA::Command::Options;
use MasterHA::Class;
use re '/a';

# Reads a command line as MHA does: any case, one dash or two, any unique prefix. Getopt::Long's own abbreviations are
# off, because each flag that we add would make one in somebody's script ambiguous: MHA's flags get the first claim.

use Carp                       ();
use Getopt::Long               ();
use List::Util                 qw(uniq);
use MasterHA::Config::Spelling qw(nearest);
use Text::Levenshtein          qw(distance);
use Types::Standard            qw(ArrayRef HashRef Int Str);

my $FLAG = qr/\A--?([^=]+)(=?)/;
my %NEEDS =
    ( '' => 'takes no value', '=s' => 'needs a value', '=i' => 'needs a whole number', '=f' => 'needs a number' );

# It stops at the first word that it cannot use, and leaves that to us.
my $GETOPT = Getopt::Long::Parser->new(
    config => [qw(no_auto_abbrev ignore_case getopt_compat prefix_pattern=--|- require_order pass_through)] );

# Getopt spec => default. A spec is name|alias, then nothing, =s, =i or =f; @ makes it repeatable.
has [qw(flags new_flags)] => ( is => 'ro', isa => HashRef, default => sub { {} } );

# Mistakes that MHA would have let pass, and mistakes that concern a flag of our own.
has [qw(problems errors)] => ( is => 'ro', isa => ArrayRef [Str], default => sub { [] } );

# The words that are no flags, up to the number that the command takes.
has word_limit => ( is => 'ro', isa => Int, default => 0 );
has words => ( is => 'ro', isa => ArrayRef [Str], default => sub { [] } );

has [qw(_old _new)] => ( is => 'rw', isa => HashRef );

sub BUILD ( $self, $ ) {
    $self->_old( _by_name( $self->flags,     0 ) );
    $self->_new( _by_name( $self->new_flags, 1 ) );
    return;
}

sub parse ( $self, @words ) {
    my @specs = map { $self->_spec($_) } uniq map { /$FLAG/ ? lc $1 : () } @words;
    while (@words) {
        $GETOPT->getoptionsfromarray( \@words, @specs );
        my $word = shift @words;
        last if ( $word // '--' ) eq '--';
        my ( $name, $has_value ) = $word =~ $FLAG;
        if    ( !defined $name )                             { $self->_stray($word) }
        elsif ( my $flag = $self->_flag_called( lc $name ) ) { $self->_malformed($flag) }
        else {
            $self->_unknown( lc $name );
            shift @words if !$has_value && @words && $words[0] !~ /\A-/;    # its value, perhaps a password
        }
    }
    $self->_stray($_) for @words;
    return $self;
}

sub has_flag ( $self, $name ) {
    return !!( $self->_old->{$name} // $self->_new->{$name} );
}

sub value    ( $self, $name ) { return $self->_declared($name)->{value} }
sub is_given ( $self, $name ) { return $self->_declared($name)->{is_given} }

# As if the user had given it.
sub set ( $self, $name, $value ) {
    return @{ $self->_declared($name) }{qw(value is_given)} = ( $value, 1 );
}

sub _declared ( $self, $name ) {
    return $self->_old->{$name} // $self->_new->{$name} // Carp::confess("The flag --$name is not declared");
}

sub _by_name ( $defaults, $is_new ) {
    my %by_name;
    for my $spec ( keys %$defaults ) {
        my ( $names, $type, $is_list ) = $spec =~ /\A([\w|]+)(=[sif]|)(@?)\z/
            or Carp::confess("Bad flag spec $spec");
        my @names = split /\|/, $names;
        my %flag  = ( name => $names[0], type => $type, is_list => $is_list, is_new => $is_new, is_given => 0 );
        $by_name{$_} = \%flag for @names;
        $flag{value} = $defaults->{$spec};
    }
    return \%by_name;
}

# Declares a flag to Getopt::Long as the user has spelt it.
sub _spec ( $self, $name ) {
    my $flag = $self->_flag_called($name) // return;
    return "$name$flag->{type}" => sub ( $, $value ) {
        $value += 0 if $flag->{type} ne '=s';
        $flag->{value}    = $flag->{is_list} ? [ $flag->{is_given} ? $flag->{value}->@* : (), $value ] : $value;
        $flag->{is_given} = 1;
    };
}

sub _flag_called ( $self, $name ) {
    my @flags = $self->_candidates($name);
    return @flags == 1 ? $flags[0] : undef;
}

sub _candidates ( $self, $name ) {
    my ( $new_name, @old ) = ( $name =~ tr/-/_/r, _matches( $self->_old, $name ) );
    return @old == 1 ? @old : $self->_new->{$new_name} // ( @old ? @old : _matches( $self->_new, $new_name ) );
}

sub _matches ( $flags, $name ) {
    return $flags->{$name} // uniq map { $flags->{$_} } grep { index( $_, $name ) == 0 } keys %$flags;
}

sub _unknown ( $self, $name ) {
    my $candidates = join ' or ', sort map { "--$_->{name}" } $self->_candidates($name);
    return push $self->problems->@*, "--$name is ambiguous: it could be $candidates." if $candidates;
    my $guess = nearest( $name =~ tr/-/_/r, keys $self->_old->%*, keys $self->_new->%* );

    # To carry on after --dryrun would be to do the real thing.
    my $list = $guess && $self->_new->{$guess} && distance( $name, $guess ) <= 2 ? $self->errors : $self->problems;
    return push @$list, "Unknown options: --$name" . ( $guess ? " (did you mean --$guess?)" : '' );
}

sub _stray ( $self, $word ) {
    return push $self->words->@*, $word if $self->words->@* < $self->word_limit && $word !~ /=/;
    push $self->problems->@*, 'Unknown options: ' . $word =~ s/=.*/=.../sr . ' (a flag starts with --)';
    return;
}

sub _malformed ( $self, $flag ) {
    return push @{ $flag->{is_new} ? $self->errors : $self->problems }, "--$flag->{name} $NEEDS{ $flag->{type} }.";
}

1;
