package Test::Lint::UndefinedSubs;
use v5.26;
use warnings;
use experimental 'signatures';

# perl -MTest::Lint::UndefinedSubs=FILE -c ... warns of each call in FILE to a function that does not exist.
# B::Lint alone does not look into anonymous subs, so this hands it each sub of the file.

use B ();
use B::Lint;

my $file;

sub import ( $class, $name ) {
    $file = $name;
    return;
}

CHECK {
    my @warnings;
    {
        local $SIG{__WARN__} = sub ($warning) { push @warnings, $warning };
        B::Lint::compile(qw(none undefined-subs))->();
        my %seen;
        _lint( $_, \%seen ) for B::main_cv, _subs_in( \%main:: );
    }
    print {*STDERR} grep { !_is_loaded_on_demand($_) } @warnings;
}

sub _subs_in ($stash) {
    my @subs;
    for my $name ( grep { $_ ne 'main::' } keys %$stash ) {
        my $entry   = $stash->{$name};
        my $is_glob = ref \$entry eq 'GLOB';
        my $code    = $is_glob ? *{$entry}{CODE} : $entry;
        push @subs, B::svref_2object($code)     if ref $code eq 'CODE';
        push @subs, _subs_in( *{$entry}{HASH} ) if $is_glob && $name =~ /::\z/;
    }
    return grep { ( $_->FILE // '' ) eq $file } @subs;
}

# Anonymous subs live in the pad of the sub around them.
sub _lint ( $sub, $seen ) {
    return if $seen->{$$sub}++ || !${ $sub->PADLIST };
    $sub->lintcv;
    my ( undef, $pad ) = $sub->PADLIST->ARRAY;
    _lint( $_, $seen ) for grep { $_->isa('B::CV') && !$_->XSUB && ( $_->FILE // '' ) eq $file } $pad->ARRAY;
    return;
}

sub _is_loaded_on_demand ($warning) {
    my ( $package, $name ) = $warning =~ /subroutine '([\w:]+)::(\w+)'/ or return 0;
    my $module = $package =~ s{::}{/}gr . '.pm';
    return eval { require $module } && $package->can($name);
}

1;
